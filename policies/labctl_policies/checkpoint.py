"""What an unfinished training has found so far, so that it can go on after an interruption."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from labctl_policies.arrays import read_arrays, write_arrays

T = TypeVar("T")


class Checkpoint:
    """Named pytrees in one file, and the processor time that they took. Without a path, nothing is kept."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._arrays = read_arrays(path) if path and path.exists() else {}
        self._began_s = time.process_time() - float(self._arrays.pop("spent_s", 0.0))

    @property
    def spent_s(self) -> float:
        return time.process_time() - self._began_s

    def load(self, name: str, otherwise: T) -> T:
        """What was saved under this name, in the structure of `otherwise`."""
        leaves, structure = jax.tree.flatten(otherwise)
        loaded: T = jax.tree.unflatten(structure, [self._arrays.get(f"{name}.{k}", x) for k, x in enumerate(leaves)])
        return loaded

    def save(self, name: str, tree: Any) -> None:
        self._arrays |= {f"{name}.{k}": np.asarray(leaf) for k, leaf in enumerate(jax.tree.leaves(tree))}
        if self._path:
            write_arrays(self._path, self._arrays | {"spent_s": self.spent_s})

    def once(self, name: str, find: Callable[[], tuple[Any, float]]) -> tuple[Any, float]:
        """An array and its loss, which are searched for only if they are not saved yet."""
        if f"{name}.0" not in self._arrays:
            self.save(name, find())
        return self._arrays[f"{name}.0"], float(self._arrays[f"{name}.1"])

    def discard(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
