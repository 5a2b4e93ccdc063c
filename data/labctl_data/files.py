"""Write a file or folder so that it appears whole or not at all."""

import contextlib
import errno
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from labctl_data.errors import JobFailed

_DISK_FAULTS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO


@contextlib.contextmanager
def staged(path: Path, *, sole_writer: bool = False) -> Iterator[Path]:
    """Yields a path of the same name to write to, and moves it to `path` if the block succeeds.

    The `sole_writer` of a folder's files with this suffix always stages in one place, and so clears away what a killed
    one left.
    """
    folder = path.parent / f".staging-{path.suffix[1:] if sole_writer else secrets.token_hex(6)}"
    try:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield (draft := folder / path.name)
        draft.replace(path)
    except OSError as error:
        if error.errno in _DISK_FAULTS:
            raise JobFailed(f"{path} could not be written: {error.strerror}") from error
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)
