"""Take one record a shot with the ATS9360, and turn each buffer into IQ points as it arrives."""

import contextlib
import ctypes
import functools
import math
import mmap
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.device import Shots
from labctl_drivers.racks.awg.wiring import AwgWiring
from labctl_drivers.racks.lowering import Readout

MARKER_HIGH_V = 1.0
_TRIGGER_LEVEL = 128 + round(127 * MARKER_HIGH_V / 2 / 2.5)
_SETTINGS = {
    "clock_source": "EXTERNAL_CLOCK_10MHz_REF",
    "external_sample_rate": 1_000_000_000,
    "sample_rate": "UNDEFINED",
    "decimation": 1,
    "coupling1": "DC",
    "coupling2": "DC",
    "trigger_operation": "TRIG_ENGINE_OP_J",
    "trigger_source1": "EXTERNAL",
    "trigger_slope1": "TRIG_SLOPE_POSITIVE",
    "trigger_level1": _TRIGGER_LEVEL,
    "trigger_source2": "DISABLE",
    "external_trigger_coupling": "DC",
    "external_trigger_range": "ETR_2V5",
    "trigger_delay": 0,
    "timeout_ticks": 0,  # or the card triggers itself when no marker comes
}
_MODES = {
    "mode": "NPT",
    "external_startcapture": "ENABLED",
    "fifo_only_streaming": "ENABLED",
    "interleave_samples": "ENABLED",
}
_BOTH_INPUTS = 3
_TOP_CODE, _RANGE_V = 0xFFF0, 0.4
"""The 12 bits of a sample are the high ones of 16, and span ±0.4 V."""

_BUFFER_BYTES, _BUFFER_S, _BUFFERS = 2**21, 0.1, 16
_CLIPPED_SHARE = 1e-3


class Acquisition(NamedTuple):
    """`windows` has each program's readout and number of shots. The buffers have room for a few records more."""

    windows: tuple[tuple[Readout, int], ...]
    record_samples: int
    buffer_records: int
    buffers: int

    @classmethod
    def of(cls, windows: Sequence[tuple[Readout, int]], period_us: int) -> Self:
        samples = max(256, 128 * math.ceil(max(readout.duration_ns for readout, _ in windows) / 128))
        shots = sum(count for _, count in windows)
        buffers = math.ceil(shots / min(_BUFFER_BYTES // (4 * samples), math.ceil(1e6 * _BUFFER_S / period_us)))
        return cls(tuple(windows), samples, math.ceil(shots / buffers), buffers)

    @property
    def shots(self) -> int:
        return sum(count for _, count in self.windows)

    @property
    def spare_records(self) -> int:
        return self.buffers * self.buffer_records - self.shots

    def describe(self) -> str:
        return f"{self.buffers} buffers of {self.buffer_records} records of {self.record_samples} samples"


@functools.lru_cache(maxsize=64)
def _weights(readout: Readout, inputs: str) -> NDArray[np.float32]:
    """From a window's samples, A and B in turn, to each qubit's I and Q in volts."""
    on_i = readout.tones(readout.window_delay_ns).T.conj() * (2 * _RANGE_V / _TOP_CODE / readout.duration_ns)
    on_inputs = np.stack([on_i, 1j * on_i] if inputs == "AB" else [1j * on_i, on_i], axis=1)
    return np.ascontiguousarray(on_inputs.reshape(-1, 2), np.complex64).view(np.float32)


def _demodulated(records: NDArray[np.uint16], readout: Readout, inputs: str) -> Shots:
    window = records[:, : 2 * readout.duration_ns]
    if (share := np.count_nonzero((window == 0) | (window >= _TOP_CODE)) / window.size) > _CLIPPED_SHARE:
        raise ValueError(f"{share:.1%} of the samples are beyond ±{_RANGE_V} V; attenuate the echo")
    centred = np.subtract(window, _TOP_CODE / 2, dtype=np.float32)
    return np.asarray((centred @ _weights(readout._replace(start_ns=0), inputs)).view(np.complex64), complex)


def configure(card: Any) -> None:
    """The card keeps no settings that can be read, so they are sent once on each connection."""
    if any(card.parameters[name].get() != value for name, value in _SETTINGS.items()) or not card._parameters_synced:
        with card.syncing():
            for name, value in _SETTINGS.items():
                card.parameters[name].set(value)


def abort(card: Any) -> None:
    card.api.abort_async_read(card._handle)


def _buffers(
    card: Any, plan: Acquisition, start: Callable[[], None], wait_s: float
) -> Generator[NDArray[np.uint16], None, None]:
    """Each buffer's records, which hold until the next is asked for.

    The driver's own `acquire` is of no use: outside Windows it hands the card memory that it has already freed.
    """
    sizes = {"samples_per_record": plan.record_samples, "records_per_buffer": plan.buffer_records}
    for name, value in {**_MODES, **sizes, "buffers_per_acquisition": plan.buffers}.items():
        card.parameters[name].set(value)
    api, handle, size = card.api, card._handle, 4 * plan.record_samples * plan.buffer_records
    flags, records = sum(card.parameters[name].raw_value for name in _MODES), plan.buffers * plan.buffer_records
    pages = [np.frombuffer(mmap.mmap(-1, size), np.uint16) for _ in range(min(_BUFFERS, plan.buffers))]
    addresses = [ctypes.c_void_p(page.ctypes.data) for page in pages]
    api.set_record_size(handle, 0, plan.record_samples)
    try:
        api.before_async_read(handle, _BOTH_INPUTS, 0, plan.record_samples, plan.buffer_records, records, flags)
        for address in addresses:
            api.post_async_buffer(handle, address, size)
        api.start_capture(handle)
        start()
        for number in range(plan.buffers):
            address = addresses[number % len(pages)]
            try:
                api.wait_async_buffer_complete(handle, address, math.ceil(1000 * wait_s))
            except RuntimeError as error:
                code = ":".join(str(error).partition(" from function")[0].split(":")[:2])
                raise RuntimeError(f"only {number} of {plan.buffers} buffers of shots arrived ({code})") from error
            yield pages[number % len(pages)].reshape(plan.buffer_records, -1)
            if number + len(pages) < plan.buffers:
                api.post_async_buffer(handle, address, size)
    finally:
        abort(card)


def acquire(
    card: Any, plan: Acquisition, wiring: AwgWiring, start: Callable[[], None], timeout_s: float
) -> list[Shots]:
    """`start` is called once the card is armed. A lost trigger leaves the last buffer unfilled, which fails."""
    end_s, edges = time.monotonic() + timeout_s, np.cumsum([0, *(shots for _, shots in plan.windows)])
    wait_s = 2e-6 * plan.buffer_records * wiring.shot_period_us + wiring.timeout_s
    points = np.empty((edges[-1], 2), complex)
    with contextlib.closing(_buffers(card, plan, start, wait_s)) as buffers:
        for number, records in enumerate(buffers):
            first = number * plan.buffer_records
            cuts = np.clip(edges, first, first + len(records))
            for index in np.flatnonzero(np.diff(cuts)):
                (low, high), (readout, _) = cuts[index : index + 2], plan.windows[index]
                points[low:high] = _demodulated(records[low - first : high - first], readout, wiring.digitiser.inputs)
            if time.monotonic() > end_s:
                raise TimeoutError(f"the shots were not done within {timeout_s:.3g} s")
    return np.split(points, edges[1:-1])
