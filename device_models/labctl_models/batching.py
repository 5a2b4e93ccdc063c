"""Ways to go through a batch that suit the machine: in turn and on all cores of a CPU, and at once on a GPU."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")
CORES = min(8, os.cpu_count() or 1)


def on_all_cores(function: Callable[[Any], T], tasks: Iterable[Any]) -> Iterator[T]:
    """`map` in threads, which run side by side because compiled code releases the GIL."""
    pool = ThreadPoolExecutor(CORES)
    try:
        yield from pool.map(function, tasks)
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the whole queue


def each(function: Callable[[Any], T], batch: Any) -> T:
    """Map over a batch of chips: in turn on a CPU, where one chip's steps fit the cache, and at once on a GPU."""
    mapped: T = jax.lax.map(function, batch) if jax.default_backend() == "cpu" else jax.vmap(function)(batch)
    return mapped


def in_turn(function: Callable[..., T]) -> Callable[..., T]:
    """The function, which `vmap` now maps as `each` does."""
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def mapped(size: int, batched: list[Any], *arguments: Any) -> tuple[T, Any]:
        def one(index: Array) -> T:
            return function(*jax.tree.map(lambda on, leaf: leaf[index] if on else leaf, batched, list(arguments)))

        if size and jax.default_backend() == "cpu":
            found = each(one, jnp.arange(size))
        else:
            found = jax.vmap(function, jax.tree.map(lambda on: 0 if on else None, batched))(*arguments)
        return found, jax.tree.map(lambda _: True, found)

    return wrapped
