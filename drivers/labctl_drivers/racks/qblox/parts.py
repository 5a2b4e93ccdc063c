"""Cut a long trace into parts that recur.

Cuts go where the trace jumps more than anywhere near. They move with the content, so that a gate is cut alike
wherever it stands, and whatever tail the gates before it left.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

_NEAR_NS, _SHORTEST_NS, _USUAL_NS = 16, 8, 128


def _sharpest(codes: NDArray[np.int32]) -> NDArray[np.intp]:
    jumps = np.abs(np.diff(codes, prepend=0))
    largest, width = np.pad(jumps, _NEAR_NS), 1
    while width < _NEAR_NS:  # the largest in each window, by doubling it
        largest, width = np.maximum(largest[:-width], largest[width:]), 2 * width
    return np.flatnonzero((jumps > largest[: len(jumps)]) & (jumps >= largest[_NEAR_NS + 1 :]))


def spans(codes: NDArray[np.int32]) -> Iterator[tuple[int, int]]:
    """The start and stop of each part. They cover all that is not zero, and start at least 8 ns apart."""
    if not len(busy := np.flatnonzero(codes)):
        return
    cuts, gaps = _sharpest(codes), np.flatnonzero(np.diff(busy) > _NEAR_NS)
    starts, stops = busy[np.r_[0, gaps + 1]], busy[np.r_[gaps, -1]] + 1
    inner = np.searchsorted(cuts, [starts + _SHORTEST_NS, stops]).tolist()
    for start, stop, first, after in zip(starts.tolist(), stops.tolist(), *inner, strict=True):
        for edge in (*cuts[first:after].tolist(), stop):
            while edge - start >= _USUAL_NS + _SHORTEST_NS:
                yield start, (start := start + _USUAL_NS)
            yield start, (start := edge)
