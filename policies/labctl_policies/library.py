"""What training leaves on disk: files that ship with labctl, and the user's cache. They hold numbers and JSON only."""

import hashlib
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from labctl_policies.descent import Vector
from labctl_policies.ibis import Coverage, Ibis, Task

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("weights")


def _fingerprint(task: Task) -> str:
    return hashlib.sha256(repr(task.design.values()).encode()).hexdigest()[:10]


def _policy_name(task: Task) -> str:
    duration = f"{task.duration_ns}ns" if task.duration_ns else "best"
    return f"ibis-{task.design.model}-{task.gate}-{task.drift}-{duration}-{_fingerprint(task)}.npz"


def _starts_name(task: Task) -> str:
    return f"starts-{task.design.model}-{task.gate}-{_fingerprint(task)}.npz"


def _write(path: Path, arrays: dict[str, Any]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # another process may be reading `path`
        np.savez_compressed(draft := Path(folder, path.name), format_version=FORMAT_VERSION, **arrays)
        return draft.replace(path)


def _read(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        version = arrays.pop("format_version")
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged; delete it, and it will be trained again") from error
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}, and this labctl reads {FORMAT_VERSION}")
    return arrays


def _existing(name: str, cache: Path) -> list[Path]:
    return [path for folder in (cache, SHIPPED) if (path := folder / name).exists()]


def save_policy(policy: Ibis, folder: Path) -> Path:
    weights = {name: np.asarray(array, np.float32) for name, array in policy.weights.items()}
    return _write(
        folder / _policy_name(policy.coverage.task), weights | {"coverage": policy.coverage.model_dump_json()}
    )


def find_policy(task: Task, cache: Path) -> Ibis | None:
    """The best stored policy whose record covers this task."""
    found = []
    for path in {
        *_existing(_policy_name(task), cache),
        *_existing(_policy_name(task.replace(duration_ns=None)), cache),
    }:
        arrays = _read(path)
        coverage = Coverage.model_validate_json(str(arrays.pop("coverage")))
        if task in (coverage.task, coverage.task.replace(duration_ns=coverage.duration_ns)):
            found.append(Ibis(coverage, {name: jnp.asarray(array, float) for name, array in arrays.items()}))
    return min(found, key=lambda policy: policy.coverage.median_total_error, default=None)


def save_starts(task: Task, waveforms: list[Vector], folder: Path) -> Path:
    return _write(folder / _starts_name(task), {f"flux_{k}": flux for k, flux in enumerate(waveforms)})


def find_starts(task: Task, cache: Path) -> list[Vector]:
    """Good waveforms for the design chip, from which GRAPE can start."""
    return [flux for path in _existing(_starts_name(task), cache) for flux in _read(path).values()]
