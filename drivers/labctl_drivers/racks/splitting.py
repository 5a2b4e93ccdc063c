"""Split a batch into uploads that fit a rack's memories."""

import collections
from collections.abc import Hashable, Iterator, Mapping, Sequence

from labctl_data.errors import BadInput
from labctl_drivers.racks.rack import Load

Part = tuple[int, int]
"""A piece's place in the batch, and a number of its shots."""


class _Upload:
    def __init__(self, capacity: Mapping[str, int]) -> None:
        self.free, self.held, self.parts = collections.Counter(capacity), set[Hashable](), list[Part]()

    def left_after(self, load: Load) -> collections.Counter[str]:
        left = self.free.copy()
        left.subtract(load.own)
        for key, size in load.shared.items():
            left[key[0]] -= size * (key not in self.held)
        return left

    def take(self, index: int, load: Load, shots: int) -> int:
        """Add as many of these shots as fit, and return their number."""
        left = self.left_after(load)
        shots = min([shots, *(left[memory] // size for memory, size in load.each_shot.items() if size)])
        if shots <= 0 or min(left.values(), default=0) < 0:
            return 0
        left.subtract({memory: shots * size for memory, size in load.each_shot.items()})
        self.free = left
        self.held.update(load.shared)
        self.parts.append((index, shots))
        return shots


def _too_large(load: Load, capacity: Mapping[str, int]) -> BadInput:
    left = _Upload(capacity).left_after(load)
    left.subtract(load.each_shot)
    memory = min(left, key=left.__getitem__)
    size = capacity[memory]
    return BadInput(f"one program needs {size - left[memory]:,} {memory}, and the rack holds {size:,}; shorten it")


def split(pieces: Sequence[tuple[int, Load, int]], capacity: Mapping[str, int]) -> Iterator[list[Part]]:
    """`pieces` have their place, load and shots. A piece with too many shots for one upload goes into several."""
    upload = _Upload(capacity)
    for index, load, shots in pieces:
        while shots := shots - upload.take(index, load, shots):
            if not upload.parts:
                raise _too_large(load, capacity)
            yield upload.parts
            upload = _Upload(capacity)
    yield upload.parts
