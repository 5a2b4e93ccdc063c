"""Raw shots: one Zarr store for each batch, which `xarray.open_zarr` opens."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from labctl_data.errors import JobFailed
from labctl_data.files import staged

FORMAT_VERSION = 1
_SHOT_BYTES, _SPARE_BYTES = 36, 20_000_000
"""The spare room is for a batch's programs, and for the state that it leads to."""

_COMPRESSORS = {"blosc", "zstd", "lz4", "zlib", "gzip"}


def store(folder: Path, batch: int) -> Path:
    return folder / f"{batch:06d}.zarr"


def check_room(folder: Path, batch: int, shots: int) -> None:
    """Raises JobFailed if this batch could not be stored, so that it need not be played in vain."""
    if (taken := store(folder, batch)).exists():
        raise JobFailed(
            f"the ledger has lost batch {batch}, whose shots are in {taken}; restore the lab's database, or move that "
            "batch and the later ones out of the lab"
        )
    free_bytes = shutil.disk_usage(folder if folder.exists() else folder.parent).free
    if free_bytes < (needed_bytes := shots * _SHOT_BYTES + _SPARE_BYTES):
        raise JobFailed(f"the disk of {folder} is full: the next batch needs {needed_bytes / 1e6:,.0f} MB")


def save(folder: Path, batch: int, iq_v: Sequence[NDArray[np.complex128]], attributes: dict[str, Any]) -> None:
    """`iq_v` has an array of shape (shots, 2) for each program."""
    points = np.concatenate(iq_v)
    variables: dict[str, tuple[NDArray[Any], list[str]]] = {
        "i_v": (points.real, ["shot", "qubit"]),
        "q_v": (points.imag, ["shot", "qubit"]),
        "program": (np.repeat(np.arange(len(iq_v), dtype=np.int32), [len(one) for one in iq_v]), ["shot"]),
        "qubit": (np.array([1, 2]), ["qubit"]),
    }
    folder.mkdir(exist_ok=True)
    with staged(store(folder, batch), sole_writer=True) as draft:
        group = zarr.create_group(draft, zarr_format=2, attributes=attributes | {"format_version": FORMAT_VERSION})
        for name, (values, dimensions) in variables.items():
            labels: dict[str, Any] = {"_ARRAY_DIMENSIONS": dimensions}
            group.create_array(name, data=values, chunks=values.shape, fill_value=None, attributes=labels)
        zarr.consolidate_metadata(draft)


def _values(array: Any) -> NDArray[Any]:
    """A store names its own codecs, and one of Zarr's is pickle."""
    if array.filters or any(codec.codec_id not in _COMPRESSORS for codec in array.compressors):
        raise ValueError(f"{array.name} has a codec that could run code")
    return np.asarray(array[:])


def load(folder: Path, batch: int) -> tuple[list[NDArray[np.complex128]], dict[str, Any]]:
    """What `save` was given. Raises ValueError on a store that it did not write."""
    group = zarr.open_group(store(folder, batch), mode="r", zarr_format=2)
    if (version := group.attrs["format_version"]) != FORMAT_VERSION:
        raise ValueError(f"it has format version {version}, and this labctl reads {FORMAT_VERSION}")
    i_v, q_v, program = (_values(group[name]) for name in ("i_v", "q_v", "program"))
    return np.split(i_v + 1j * q_v, np.flatnonzero(np.diff(program)) + 1), dict(group.attrs)
