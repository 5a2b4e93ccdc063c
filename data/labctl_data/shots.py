"""Raw shots: one Zarr store for each batch, which `xarray.open_zarr` opens."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from labctl_data.files import staged

FORMAT_VERSION = 1


def store(folder: Path, batch: int) -> Path:
    return folder / f"{batch:06d}.zarr"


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
    with staged(store(folder, batch)) as draft:
        group = zarr.create_group(draft, zarr_format=2, attributes=attributes | {"format_version": FORMAT_VERSION})
        for name, (values, dimensions) in variables.items():
            labels: dict[str, Any] = {"_ARRAY_DIMENSIONS": dimensions}
            group.create_array(name, data=values, chunks=values.shape, fill_value=None, attributes=labels)
        zarr.consolidate_metadata(draft)


def load(folder: Path, batch: int) -> tuple[list[NDArray[np.complex128]], dict[str, Any]]:
    """What `save` was given."""
    group: Any = zarr.open_group(store(folder, batch), mode="r", zarr_format=2)
    points, starts = group["i_v"][:] + 1j * group["q_v"][:], np.cumsum(np.bincount(group["program"][:]))
    return np.split(points, starts[:-1]), dict(group.attrs)
