"""The user's cache of trained policies and compiled code. Importing this module turns on the latter."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax
import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("LABCTL_CACHE") or platformdirs.user_cache_dir("labctl"))


def _drop_if_broken(message: Warning | str, *where: Any, **more: Any) -> None:
    """A kill or a full disk can cut an entry short. JAX would warn of it in every later run, and never replace it."""
    if broken := re.match(r"Error reading persistent compilation cache entry for '([\w<>]+)'", str(message)):
        for entry in _COMPILED.glob(f"{broken[1]}-*"):
            with contextlib.suppress(OSError):
                entry.unlink()
    else:
        _show_warning(message, *where, **more)


_COMPILED, _show_warning = cache_folder() / "compiled", warnings.showwarning
if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
    jax.config.update("jax_compilation_cache_dir", str(_COMPILED))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    warnings.showwarning = _drop_if_broken
