"""The ATS9360, at the level of its vendor's C library. `library.py` brings the calls here."""

import collections
import io
import json
import queue
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.twins.ports import Trace

SUCCESS, _FAILED, _NOT_READY, _TIMEOUT, _OVERFLOW, _BAD_BUFFER, _UNLOCKED = 512, 513, 573, 579, 582, 583, 590
_NPT, _EXTERNAL_START, _FIFO_ONLY, _INTERLEAVED = 0x200, 0x1, 0x800, 0x1000
_INTERNAL_CLOCK, _REFERENCE_CLOCK, _INTERNAL_1_GSPS, _EXTERNAL, _RISING, _RANGE_2V5 = 1, 7, 53, 2, 1, 3
_LARGEST_BUFFER_BYTES = 64 * 2**20
_RANGE_V, _MID_CODE = 0.4, 2047.5
_CAPABILITIES = {0x10000024: 1, 0x10000026: 10126, 0x1000002C: 0x07150000, 0x10000030: 2, 0x10000031: 8}
"""The serial number, the date of calibration, the firmware, and the PCIe link's speed and width."""


class CardError(Exception):
    """Its argument is the library's return code."""


def _require(holds: object, code: int = _FAILED) -> None:
    if not holds:
        raise CardError(code)


def digitised(volts: Trace, noise_v: float, rng: np.random.Generator) -> NDArray[np.uint16]:
    """Records (rows) of I on input A and Q on input B, in turn, each sample's 12 bits at the top of 16."""
    noisy_v = volts.astype(np.complex64).view(np.float32)
    noisy_v += noise_v * rng.standard_normal(noisy_v.shape, np.float32)
    codes = np.rint(_MID_CODE + noisy_v * (_MID_CODE / _RANGE_V)).clip(0, 2 * _MID_CODE)
    return np.asarray(16 * codes, np.uint16)


@dataclass
class Capture:
    """`runs` gets the records of the run once it has started, or None when the capture is aborted."""

    record_samples: int
    buffer_bytes: int
    buffers_left: int
    armed: bool = False
    posted: collections.deque[int] = field(default_factory=collections.deque)
    runs: queue.Queue[Iterator[NDArray[np.uint16]] | None] = field(default_factory=queue.Queue)
    records: Iterator[NDArray[np.uint16]] | None = None
    taken: bytearray = field(default_factory=bytearray)


class Ats9360:
    """`referenced` says whether the 10 MHz cable is in. `threshold_v` is None unless TRIG IN triggers on a rise."""

    def __init__(self) -> None:
        self.capture: Capture | None = None
        self.referenced, self.locked, self.delay_samples = True, False, 0
        self.threshold_v: float | None = None
        self._rate_hz, self._trigger_range, self._record_samples = 0, 0, 0
        self._calls: dict[str, Callable[..., Any]] = {
            "GetBoardBySystemID": lambda system, board: int((system, board) == (1, 1)),
            "GetBoardKind": lambda _: 25,
            "GetChannelInfo": lambda _: [2**32 - 2, 12],
            "GetCPLDVersion": lambda _: [25, 16],
            "GetDriverVersion": lambda: [7, 5, 0],
            "GetSDKVersion": lambda: [7, 5, 0],
            "QueryCapability": lambda _, capability, __: [_CAPABILITIES.get(capability, 0)],
            "SetCaptureClock": self._set_clock,
            "InputControl": lambda _, __, *coupling_range_impedance: _require(coupling_range_impedance == (2, 7, 2)),
            "SetBWLimit": lambda *_: None,
            "ConfigureAuxIO": lambda *_: None,
            "SetTriggerOperation": self._set_trigger,
            "SetExternalTrigger": lambda _, __, span: setattr(self, "_trigger_range", span),
            "SetTriggerDelay": self._set_delay,
            "SetTriggerTimeOut": lambda _, ticks: _require(ticks == 0),
            "SetRecordSize": lambda _, before, after: setattr(self, "_record_samples", before + after),
            "BeforeAsyncRead": self._prepare,
            "PostAsyncBuffer": self._post,
            "StartCapture": self._arm,
            "WaitAsyncBufferComplete": self._wait,
            "AbortAsyncRead": self._abort,
        }

    def _set_clock(self, _: int, source: int, rate: int, edge: int, decimation: int) -> None:
        self.locked = source == _REFERENCE_CLOCK
        if self.locked:
            _require(300e6 <= rate <= 1800e6 and rate % 1e6 == 0 and decimation <= 1)
            _require(self.referenced, _UNLOCKED)
        self._rate_hz = rate if self.locked else 10**9 * ((source, rate) == (_INTERNAL_CLOCK, _INTERNAL_1_GSPS))

    def _set_trigger(self, _: int, operation: int, engine: int, source: int, slope: int, level: int, *__: int) -> None:
        heard = (operation, engine, source, slope) == (0, 0, _EXTERNAL, _RISING)
        self.threshold_v = 2.5 * (level - 128) / 127 if heard else None

    def _set_delay(self, _: int, samples: int) -> None:
        _require(samples % 8 == 0)
        self.delay_samples = samples

    def _prepare(self, _: int, inputs: int, offset: int, samples: int, records: int, total: int, flags: int) -> None:
        _require(samples == self._record_samples >= 256 and samples % 128 == 0)
        _require(0 < 4 * samples * records <= _LARGEST_BUFFER_BYTES and total % records == 0)
        modelled = inputs, offset, flags & ~(_FIFO_ONLY | _INTERLEAVED), self._rate_hz, self._trigger_range
        _require(modelled == (3, 0, _NPT | _EXTERNAL_START, 10**9, _RANGE_2V5) and self.capture is None)
        self.capture = Capture(samples, 4 * samples * records, total // records)

    def _prepared(self) -> Capture:
        if self.capture is None:
            raise CardError(_FAILED)
        return self.capture

    def _post(self, _: int, address: int, size: int) -> None:
        _require(size == self._prepared().buffer_bytes, _BAD_BUFFER)
        self._prepared().posted.append(address)

    def _arm(self, _: int) -> None:
        self._prepared().armed = True

    def _wait(self, _: int, address: int, timeout_ms: int) -> bytes:
        capture = self._prepared()
        _require(capture.posted, _OVERFLOW)
        _require(capture.posted.popleft() == address and capture.buffers_left, _NOT_READY)
        try:
            capture.records = capture.records or capture.runs.get(timeout=timeout_ms / 1000)
            while len(capture.taken) < capture.buffer_bytes:
                capture.taken += next(capture.records or iter(())).tobytes()
        except (queue.Empty, StopIteration):
            raise CardError(_TIMEOUT) from None
        buffer, capture.taken = capture.taken[: capture.buffer_bytes], capture.taken[capture.buffer_bytes :]
        capture.buffers_left -= 1
        return bytes(buffer)

    def _abort(self, _: int) -> None:
        if capture := self.capture:
            self.capture = None
            capture.runs.put(None)

    def answer(self, stream: io.BufferedReader) -> bytes:
        """To a call's name and inputs: what it returns, its outputs and the size of a buffer, and then the buffer."""
        try:
            name, *arguments = json.loads(stream.readline())
            result = self._calls[name.removeprefix("Alazar")](*arguments)
        except CardError as error:
            result = error.args[0]
        except (TypeError, ValueError, KeyError):
            result = _FAILED
        buffer = result if isinstance(result, bytes) else b""
        head = [result if isinstance(result, int) else SUCCESS, result if isinstance(result, list) else [], len(buffer)]
        return json.dumps(head).encode() + b"\n" + buffer
