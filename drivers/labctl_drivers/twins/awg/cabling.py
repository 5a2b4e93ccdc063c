"""The cables: from the AWG through the sources and the bias tee into the fridge, and from there to the card."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.twins.awg.card import Ats9360, Capture, digitised
from labctl_drivers.twins.awg.generator import Awg5208, Passage
from labctl_drivers.twins.awg.scpi import Refusal
from labctl_drivers.twins.awg.sources import Gs200, Sgs100a
from labctl_drivers.twins.ports import Echo, Ports, Signals

IQ_CHANNELS, FLUX_CHANNEL, MARKER = ((1, 2), (3, 4), (5, 6)), 7, (5, 1)
PULSE_VOLTS_PER_PHI0, BIAS_VOLTS_PER_PHI0 = 2.0, 5.0
POWERS_DBM, FULL_SCALE_V = (-10, -10, -20), 0.375
"""The lines' attenuation is such that these give an amplitude of 1 at the ports."""

_WORD_SAMPLES, _REARM_SAMPLES = 8, 256
_SAMPLES_AT_ONCE, _RECORDS_AT_ONCE = 2**19, 128


class _Triggered(NamedTuple):
    """A kind of shot, and where in its signals each repeat's record starts."""

    signals: Signals
    starts_ns: NDArray[np.int64]


def _records(shot: _Triggered, echo: Echo, samples: int, rng: np.random.Generator) -> Iterator[NDArray[np.uint16]]:
    padded_v = np.pad(echo.envelopes_v, ((0, 0), (samples, samples)))
    windows_v = np.lib.stride_tricks.sliding_window_view(padded_v, samples, axis=1)
    starts = (shot.starts_ns - echo.start_ns + samples).clip(0, windows_v.shape[1] - 1)
    for first in range(0, len(starts), _RECORDS_AT_ONCE):
        some = slice(first, first + _RECORDS_AT_ONCE)
        yield digitised(windows_v[echo.outcomes[some], starts[some]], echo.noise_v, rng)


class Cabling:
    def __init__(self, ports: Ports, awg: Awg5208) -> None:
        self._ports, self._awg, self._rng = ports, awg, np.random.default_rng(0)
        self.sources = (first := Sgs100a(), Sgs100a(lo_from=first), Sgs100a())
        self.dc, self.card = Gs200(), Ats9360()

    def _signals(self, passage: Passage, start_ns: int, slip: complex) -> Signals:
        volts, headroom_db = passage.volts, 20 * np.log10(FULL_SCALE_V / 0.5)
        first, second, readout = (
            source.output(volts[i] + 1j * volts[q], power_dbm + headroom_db)
            for source, (i, q), power_dbm in zip(self.sources, IQ_CHANNELS, POWERS_DBM, strict=True)
        )
        pulses_v = volts[FLUX_CHANNEL] - self._awg.get("offset_v", FLUX_CHANNEL)  # the bias tee blocks an offset
        return Signals(
            drives=(first, second._replace(envelope=slip * second.envelope)),
            flux_phi0=pulses_v * self._awg.is_on(FLUX_CHANNEL) / PULSE_VOLTS_PER_PHI0,
            bias_phi0=self.dc.history_v[-1] / BIAS_VOLTS_PER_PHI0,
            readout=readout,
            start_ns=start_ns + passage.rest,
            shots=passage.repeats,
        )

    def _triggered(self, record_samples: int) -> Iterator[_Triggered]:
        """Free-running LOs have a new phase in each run. The card takes a trigger with its next word of samples."""
        lo_ns, now_ns, ready_ns = int(self._rng.integers(10**6)), 0, 0
        slip = 1 if self.sources[1].get("lo") == "EXT" else np.exp(2j * np.pi * self._rng.random())
        locked = self.card.locked and self._awg.get("clock") == "EFIX"
        for passage in self._awg.passages(*MARKER):
            high = passage.marker_v > (np.inf if self.card.threshold_v is None else self.card.threshold_v)
            if len(rises := np.flatnonzero(np.diff(high.astype(int), prepend=0) > 0)) > 1:
                self._awg.errors.append(Refusal(-221, "Settings conflict;the twin takes one trigger a step"))
            elif len(rises):
                times_ns = now_ns + passage.rest + rises[0] + passage.length * np.arange(passage.repeats)
                if np.any(times_ns < np.r_[ready_ns, times_ns[:-1] + record_samples + _REARM_SAMPLES]):
                    return
                late_ns = -times_ns % _WORD_SAMPLES if locked else self._rng.integers(_WORD_SAMPLES, size=len(times_ns))
                starts_ns = rises[0] + late_ns + self.card.delay_samples
                yield _Triggered(self._signals(passage, lo_ns + now_ns % 10**6, slip), starts_ns)
                ready_ns = times_ns[-1] + record_samples + _REARM_SAMPLES
            now_ns += passage.length * passage.repeats

    def _groups(self, record_samples: int) -> Iterator[list[_Triggered]]:
        group, samples = [], 0
        for shot in self._triggered(record_samples):
            group.append(shot)
            if (samples := samples + len(shot.signals.flux_phi0)) > _SAMPLES_AT_ONCE:
                yield group
                group, samples = [], 0
        if group:
            yield group

    def records(self, capture: Capture) -> Iterator[NDArray[np.uint16]]:
        """The run is simulated as the card asks for it. The mixer's LO is the readout source's rear output."""
        mixed = self.sources[2].get("rear_output") == "LO"
        for group in self._groups(capture.record_samples):
            echoes, rng = self._ports.play([shot.signals for shot in group])
            for shot, echo in zip(group, echoes, strict=True):
                echo = echo._replace(envelopes_v=mixed * echo.envelopes_v)
                yield from _records(shot, echo, capture.record_samples, rng)
