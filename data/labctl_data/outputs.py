"""The two files by which a lab remembers, from one command to the next, how its instruments' outputs were left."""

import os
from pathlib import Path
from typing import Literal

from labctl_data.files import staged


class OutputMarks:
    """`outputs.live` is there while outputs may be on, and `outputs.off` from `labctl off` until the next batch."""

    def __init__(self, folder: Path) -> None:
        self._live, self._off = folder / "outputs.live", folder / "outputs.off"

    def mark_live(self) -> None:
        """The mark says which file it is and where, since a copy of a lab at work must not stop the original."""
        with staged(self._live, sole_writer=True) as draft:
            draft.touch()
            draft.write_bytes(b"%d %b" % (draft.stat().st_ino, bytes(self._live.parent.resolve())))

    def mark_safe(self) -> None:
        self._live.unlink(missing_ok=True)

    def left_live(self) -> Literal["here", "elsewhere"] | None:
        """`here` holds for a renamed lab too. `elsewhere` is a folder that is gone, or is on another computer."""
        try:
            (inode, _, folder), own_inode = self._live.read_bytes().partition(b" "), self._live.stat().st_ino
        except FileNotFoundError:
            return None
        if inode == b"%d" % own_inode or folder == bytes(self._live.parent.resolve()):
            return "here"
        return None if os.path.isdir(folder) else "elsewhere"  # noqa: PTH112 (the name is bytes)

    @property
    def switched_off(self) -> bool:
        return self._off.exists()

    def switch_off(self) -> None:
        self._off.touch()

    def switch_on(self) -> None:
        self._off.unlink(missing_ok=True)
