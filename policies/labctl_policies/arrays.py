"""Files of named arrays. They hold numbers and text only, so reading one runs no code."""

import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMAT_VERSION = 1
_MAX_BYTES = 200_000_000
_UNREADABLE = ValueError, TypeError, KeyError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error


def write_arrays(path: Path, arrays: dict[str, Any]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # another process may be reading `path`
        np.savez_compressed(draft := Path(folder, path.name), format_version=FORMAT_VERSION, **arrays)
        return draft.replace(path)


def damaged(path: Path) -> ValueError:
    return ValueError(f"{path} is damaged, or is not from labctl; delete it, and make it again")


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Raises ValueError unless `write_arrays` could have written the file."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            if file.zip is None or sum(member.file_size for member in file.zip.infolist()) > _MAX_BYTES:
                raise damaged(path)
            arrays = {name: np.asarray(array) for name, array in file.items()}
        version = int(arrays.pop("format_version"))
    except _UNREADABLE as error:
        raise damaged(path) from error
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}, and this labctl reads {FORMAT_VERSION}")
    return arrays
