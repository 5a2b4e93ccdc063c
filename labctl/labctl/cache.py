"""The user's cache of trained policies and compiled code. Importing this module turns on the latter."""

import os
from pathlib import Path

import jax
import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("LABCTL_CACHE") or platformdirs.user_cache_dir("labctl"))


if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
    jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
