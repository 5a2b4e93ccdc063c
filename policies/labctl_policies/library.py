"""Trained policies on disk: the ones that ship with labctl, and the user's cache. A file holds numbers and JSON only."""

import hashlib
import tempfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from labctl_policies.ibis import Coverage, Ibis, Task

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("weights")


def file_name(task: Task) -> str:
    design = hashlib.sha256(repr(task.design.values()).encode()).hexdigest()[:10]
    duration = f"{task.duration_ns}ns" if task.duration_ns else "best"
    return f"ibis-{task.design.model}-{task.gate}-{task.drift}-{duration}-{design}.npz"


def save(policy: Ibis, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: np.asarray(array, np.float32) for name, array in policy.weights.items()}
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".part", delete=False) as draft:
        about = {"format_version": np.array(FORMAT_VERSION), "coverage": np.array(policy.coverage.model_dump_json())}
        np.savez_compressed(draft, allow_pickle=False, **about, **weights)
    Path(draft.name).chmod(0o644)
    return Path(draft.name).replace(folder / file_name(policy.coverage.task))


def load(path: Path) -> Ibis:
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    if (version := arrays.pop("format_version")) != FORMAT_VERSION:
        raise ValueError(f"it has format version {version}, and this labctl reads {FORMAT_VERSION}")
    coverage = Coverage.model_validate_json(str(arrays.pop("coverage")))
    return Ibis(coverage, {name: jnp.asarray(array, float) for name, array in arrays.items()})


def candidates(task: Task, cache: Path) -> list[Path]:
    """The files that may hold a policy for this task, the user's own first."""
    names = dict.fromkeys([file_name(task), file_name(task.replace(duration_ns=None))])
    return [path for name in names for folder in (cache, SHIPPED) if (path := folder / name).exists()]
