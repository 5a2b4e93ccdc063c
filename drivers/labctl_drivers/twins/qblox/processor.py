"""Run a sequencer's program, and note what it does when. A loop that has settled is repeated, not run to its end."""

import collections
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.twins.qblox.assembler import Instruction, Register

TURN = 4_000_000_000
"""The NCO's phase has so many steps, and its frequency is in these steps a ns."""

NO_WAVE = -1
_QUEUE, _HEAD_START_NS, _QUIET_NS, _PATIENCE = 32, 40, 2000, 2_000_000
_CORE_NS = {"add": 12, "sub": 12, "loop": 12, "jlt": 12, "jge": 12}
"""What the classical core takes, where that is not one cycle of 4 ns."""

_JUMP_NS = 12


class Flagged(Exception):
    """The sequencer stops, with this flag."""


class Update(NamedTuple):
    """The settings from a moment on, and the waveforms that start then. Gains and offsets are 16-bit codes."""

    time_ns: int
    wave_0: int
    wave_1: int
    gain_0: int
    gain_1: int
    offset_0: int
    offset_1: int
    marker: int
    frequency: int
    phase: int


class Burst(NamedTuple):
    """Updates that are close together, timed from the first."""

    updates: tuple[Update, ...]


class Window(NamedTuple):
    """An acquisition, with the NCO's frequency and phase at its start."""

    acquisition: int
    frequency: int
    phase: int


class Recurring(NamedTuple):
    """Something that happens at each of these times. A window has a bin for each."""

    what: Burst | Window
    times_ns: NDArray[np.int64]
    bins: NDArray[np.int64]


class _Lap(NamedTuple):
    """How things stood when a loop last jumped back."""

    state: tuple[object, ...]
    registers: list[int]
    time_ns: int
    noted: int
    steps: int
    worked_ns: int


class Processor:
    """`waveforms` has the valid indices. With `steady`, a static offset makes every update matter."""

    def __init__(
        self, program: Sequence[Instruction], waveforms: Collection[int], frequency: int, steady: bool
    ) -> None:
        self._program, self._waveforms, self._steady = program, waveforms, steady
        self._registers, self._laps, self._read_at = [0] * 64, dict[int, _Lap](), [-1] * 64
        self._time_ns, self._core_ns, self._queue = 0, -_HEAD_START_NS, collections.deque[int](maxlen=_QUEUE)
        self._gains, self._offsets, self._held, self.marker = (32767, 32767), (0, 0), False, 0
        self._frequency, self._turned, self._shift, self._delta = frequency, 0, 0, 0
        self._next_frequency, self._reset, self._steps = frequency, False, 0
        self._burst, self._burst_ns, self._last_play_ns = list[Update](), 0, -_QUIET_NS
        self._bin_registers, self._stalled_ns = dict[int, int](), 0
        self.noted, self.synced = list[Recurring](), False

    def run(self) -> None:
        """Raises Flagged."""
        place: int | None = 0
        while place is not None:
            if place >= len(self._program):
                raise Flagged("SEQUENCE_PROCESSOR_Q1_ILLEGAL_INSTRUCTION")
            if self._steps > _PATIENCE:
                raise Flagged("FORCED_STOP")
            self._steps += 1
            place = self._step(place)
        self._end_burst()

    def _step(self, place: int) -> int | None:
        name, written, reads = self._program[place]
        values = [self._registers[a] if isinstance(a, Register) else a for a in written] if reads else written
        self._core_ns += _CORE_NS.get(name, 4) + 4 * (len(reads) > 1)
        if reads:
            self._note_reads(name, written, reads)
        match name:
            case "set_ph":
                self._shift = 4 * values[0]
            case "set_awg_gain":
                self._gains = _signed(values[0], 16), _signed(values[1], 16)
            case "play":
                for path in range(2):
                    if values[path] not in self._waveforms:
                        raise Flagged(f"AWG_WAVE_PLAYBACK_INDEX_INVALID_PATH_{path}")
                self._update(values[0], values[1])
                self._wait(values[2])
            case "upd_param":
                self._update(NO_WAVE, NO_WAVE)
                self._wait(values[0])
            case "acquire":
                self._update(NO_WAVE, NO_WAVE)
                if isinstance(written[1], Register):
                    self._bin_registers[len(self.noted)] = written[1]
                window = Window(values[0], self._frequency, self._phase())
                self.noted.append(Recurring(window, np.array([self._time_ns]), np.array([values[1]])))
                self._wait(values[2])
            case "wait" | "wait_sync":
                self.synced |= name == "wait_sync" and not self._time_ns
                self._wait(values[0])
            case "set_freq":
                self._next_frequency = _signed(values[0], 32)
            case "reset_ph":
                self._reset, self._shift, self._delta = True, 0, 0
            case "set_ph_delta":
                self._delta += 4 * values[0]
            case "set_awg_offs":
                self._offsets = _signed(values[0], 16), _signed(values[1], 16)
            case "set_mrk":
                self.marker = values[0]
            case "move":
                self._registers[written[1]] = values[0]
            case "add" | "sub":
                self._registers[written[2]] = (values[0] + (values[1] if name == "add" else -values[1])) % 2**32
            case "loop":
                return self._loop(place, written[0], values[1])
            case "jmp" | "jlt" | "jge" if name == "jmp" or (values[0] < values[1]) == (name == "jlt"):
                self._core_ns += _JUMP_NS
                return values[-1]
            case "stop":
                return None
        return place + 1

    def _note_reads(self, name: str, written: Sequence[int], reads: Sequence[int]) -> None:
        """Counting, and naming a bin, are the uses of a register that a repeated loop can follow."""
        if name == "acquire" or (name in ("add", "sub") and tuple(reads) == (written[2],)):
            return
        for register in reads[1:] if name == "loop" else reads:
            self._read_at[register] = self._steps

    def _phase(self) -> int:
        return (self._turned + self._shift + self._delta) % TURN

    def _update(self, wave_0: int, wave_1: int) -> None:
        self._frequency, self._turned, self._reset = self._next_frequency, self._turned * (not self._reset), False
        was_held, self._held = self._held, self._steady or any(self._offsets)
        if wave_0 != NO_WAVE:
            self._last_play_ns = self._time_ns
        elif not (was_held or self._held or self._time_ns - self._last_play_ns < _QUIET_NS):
            return
        if not self._burst or self._time_ns - self._burst_ns - self._burst[-1].time_ns > _QUIET_NS:
            self._end_burst()
            self._burst_ns = self._time_ns
        levels = *self._gains, *self._offsets, self.marker, self._frequency, self._phase()
        self._burst.append(Update(self._time_ns - self._burst_ns, wave_0, wave_1, *levels))

    def _end_burst(self) -> None:
        if self._burst:
            self.noted.append(Recurring(Burst(tuple(self._burst)), np.array([self._burst_ns]), np.zeros(1, int)))
            self._burst = []

    def _wait(self, duration_ns: int) -> None:
        if len(self._queue) == _QUEUE and (stall_ns := self._queue[0] - self._core_ns) > 0:
            self._core_ns, self._stalled_ns = self._queue[0], self._stalled_ns + stall_ns
        if self._core_ns > self._time_ns:
            raise Flagged("SEQUENCE_PROCESSOR_RT_EXEC_COMMAND_UNDERFLOW")
        if duration_ns < 4:
            raise Flagged("SEQUENCE_PROCESSOR_RT_EXEC_ILLEGAL_INSTRUCTION")
        self._queue.append(self._time_ns)
        self._time_ns += duration_ns
        self._turned = (self._turned + self._frequency * duration_ns) % TURN

    def _loop(self, place: int, counter: int, start: int) -> int:
        self._end_burst()
        self._registers[counter] = (self._registers[counter] - 1) % 2**32
        nco = self._frequency, self._next_frequency, self._reset, self._turned, self._shift, self._delta
        state = *nco, self._gains, self._offsets, self.marker
        now = _Lap(
            state, self._registers.copy(), self._time_ns, len(self.noted), self._steps, self._core_ns - self._stalled_ns
        )
        before = self._laps.pop(place, None)
        if not self._registers[counter] or (before and self._repeated(before, now, counter)):
            return place + 1
        self._laps[place] = now
        self._core_ns += _JUMP_NS
        return start

    def _repeated(self, before: _Lap, now: _Lap, counter: int) -> bool:
        """Do all the remaining laps at once, if they must be like the last, and the core has time to spare."""
        strides = [new - old for old, new in zip(before.registers, now.registers, strict=True)]
        if before.state != now.state or strides[counter] != -1:
            return False
        if any(stride and step > before.steps for stride, step in zip(strides, self._read_at, strict=True)):
            return False
        laps, period_ns = self._registers[counter], now.time_ns - before.time_ns
        if period_ns < now.worked_ns - before.worked_ns:
            return False
        if laps * (now.noted - before.noted) > _PATIENCE:
            raise Flagged("FORCED_STOP")
        later = np.arange(1, laps + 1)[:, None]
        for index, (what, times_ns, bins) in enumerate(self.noted[before.noted :], before.noted):
            stride = strides[self._bin_registers[index]] if index in self._bin_registers else 0
            if index in self._bin_registers:
                self._bin_registers[len(self.noted)] = self._bin_registers[index]
            self.noted.append(Recurring(what, (times_ns + later * period_ns).ravel(), (bins + later * stride).ravel()))
        self._registers = [
            (value + laps * stride) % 2**32 for value, stride in zip(now.registers, strides, strict=True)
        ]
        skipped_ns = laps * period_ns
        self._time_ns, self._core_ns = self._time_ns + skipped_ns, self._core_ns + skipped_ns
        self._stalled_ns += skipped_ns
        self._last_play_ns += skipped_ns * (self._last_play_ns >= before.time_ns)
        self._queue = collections.deque((time_ns + skipped_ns for time_ns in self._queue), _QUEUE)
        return True


def _signed(value: int, bits: int) -> int:
    return int((value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))
