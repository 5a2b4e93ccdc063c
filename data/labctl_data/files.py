"""Write a file or folder so that it appears whole or not at all."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a path of the same name to write to, and moves it to `path` if the block succeeds."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".staging-") as folder:
        yield (draft := Path(folder, path.name))
        draft.replace(path)
