"""Timed steps as Q1ASM, and a sequencer's whole program from them.

R0 counts a program's shots, R1 is the next bin, and R2 counts the parts of a long wait.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from labctl_data.errors import BadInput

_SHORTEST_NS, _LONGEST_NS = 4, 65532
_CYCLE_NS = 4
"""What the classical core takes for an instruction with immediate arguments."""

_QUEUED_STEPS = 8
"""The real-time queue holds 32 instructions, and a step has up to four."""

_OPENING = "move 0,R1\nwait_sync 100\nset_mrk {switch}\nupd_param 9900\n"
_CLOSING = "set_mrk 0\nupd_param 4\nstop\n"
FRAME_INSTRUCTIONS = (_OPENING + _CLOSING).count("\n")


class Track(NamedTuple):
    """A loop over one sequencer's part in a shot.

    `text` has fields for its `shots`, for a `label` of its own, and for the index of each of its `waveforms`,
    which are the bytes of float32 samples.
    """

    text: str
    waveforms: tuple[bytes, ...]

    @property
    def instructions(self) -> int:
        return self.text.count("\n")


def _long(step: str, time_ns: int, duration_ns: int) -> str:
    waits, rest_ns = divmod(duration_ns - _SHORTEST_NS, _LONGEST_NS)
    first, wait = f"{step}{rest_ns + _SHORTEST_NS}\n", f"wait {_LONGEST_NS}\n"
    if waits <= 4:
        return first + wait * waits
    return f"{first}move {waits},R2\nidle{{label}}_{time_ns}: {wait}loop R2,@idle{{label}}_{time_ns}\n"


def _check_pace(times_ns: Sequence[int], steps: Sequence[str]) -> None:
    """The classical core must have queued each step by the time that it is due."""
    queued_ns = -float("inf")
    for index in range(_QUEUED_STEPS, len(steps)):
        queued_ns = max(queued_ns, times_ns[index - _QUEUED_STEPS]) + _CYCLE_NS * (steps[index].count("\n") + 1)
        if queued_ns > times_ns[index]:
            raise BadInput("a sequencer cannot keep up with so many short pulses in a row; start them 16 ns apart")


def track(
    times_ns: Sequence[int], steps: Sequence[str], waveforms: Sequence[bytes], period_ns: int, then: str = ""
) -> Track:
    """A step is a few instructions, of which the last still lacks its duration. `then` follows each shot."""
    durations_ns = [after - time for time, after in itertools.pairwise([*times_ns, period_ns])]
    if min(durations_ns[_QUEUED_STEPS:], default=period_ns) < 4 * _CYCLE_NS:
        _check_pace(times_ns, steps)
    body = "".join(
        f"{step}{duration}\n" if duration <= _LONGEST_NS else _long(step, time, duration)
        for step, time, duration in zip(steps, times_ns, durations_ns, strict=True)
    )
    return Track(f"move {{shots}},R0\nshot{{label}}: {body}{then}loop R0,@shot{{label}}\n", tuple(waveforms))


class Listing(NamedTuple):
    """All that one sequencer holds. A waveform's index is its place."""

    program: str
    waveforms: tuple[bytes, ...]


def link(tracks: Sequence[tuple[Track, int]], switch: int) -> Listing:
    """Each track for its number of shots, with the marker value `switch` meanwhile."""
    indices: dict[bytes, int] = {}
    loops = [
        one.text.format(*(indices.setdefault(wave, len(indices)) for wave in one.waveforms), shots=shots, label=label)
        for label, (one, shots) in enumerate(tracks)
    ]
    return Listing("".join([_OPENING.format(switch=switch), *loops, _CLOSING]), tuple(indices))
