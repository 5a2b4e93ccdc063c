"""From a program to what each output plays: the frames, delays and volts that are the same on every rack.

Outputs have one sample a ns, and sample k stands for the time k + 1/2 ns from the shot's start. A microwave output
with samples I + iQ carries Re((I + iQ) exp(2πi LO t)), so a positive intermediate frequency is above the LO.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.racks.wiring import MicrowaveLine, Wiring
from labctl_models.chip import TAU
from labctl_models.program import DrivePulse, Program


class Shape(NamedTuple):
    """A drive envelope, apart from its amplitude."""

    duration_ns: int
    drag_ns: float

    @functools.lru_cache(maxsize=256)  # noqa: B019 (shapes are small values)
    def samples(self) -> NDArray[np.complex128]:
        """I + iQ, with a magnitude of at most 1."""
        return np.asarray(self._pulse().envelope().conj() / self.peak())

    @functools.lru_cache(maxsize=256)  # noqa: B019
    def peak(self) -> float:
        return self._pulse().peak

    def _pulse(self) -> DrivePulse:
        return DrivePulse(qubit=1, start_ns=0, amplitude=1, frequency_ghz=0, **self._asdict())


class Pulse(NamedTuple):
    """Sample k of the shot is gain · shape[k - start] · exp(i phase + 2πi frequency k), with gain within ±1."""

    start_ns: int
    shape: Shape
    gain: float
    if_ghz: float
    phase_rad: float

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.shape.duration_ns

    def samples(self) -> NDArray[np.complex128]:
        """The pulse on its carrier, for an output that has no oscillator of its own."""
        carrier = self.phase_rad + TAU * self.if_ghz * np.arange(self.start_ns, self.end_ns)
        return np.asarray(self.gain * self.shape.samples() * np.exp(1j * carrier))


class Readout(NamedTuple):
    """A square tone for each qubit, and their window, which opens `window_delay_ns` after they start.

    A qubit's IQ point is the mean over the window of what comes back, I + iQ in volts, times the conjugate of that
    qubit's own tone at unit amplitude, running on. The phase with which a tone starts therefore drops out.
    """

    start_ns: int
    duration_ns: int
    gains: tuple[float, float]
    ifs_ghz: tuple[float, float]
    window_delay_ns: int

    def tones(self, start_ns: int = 0) -> NDArray[np.complex128]:
        """Each tone (row) at unit amplitude, for `duration_ns` from this long after its start."""
        return np.exp(1j * TAU * np.outer(self.ifs_ghz, start_ns + np.arange(self.duration_ns)))


class Shot(NamedTuple):
    """`drives` are in the order of time. `flux_v` starts with the shot, has no DC bias, and ends in zeros."""

    drives: tuple[tuple[Pulse, ...], tuple[Pulse, ...]]
    flux_v: NDArray[np.float64]
    readout: Readout

    @property
    def duration_ns(self) -> int:
        """Until the window has closed and every line is quiet."""
        window_ns = self.readout.start_ns + self.readout.window_delay_ns + self.readout.duration_ns
        return max(window_ns, len(self.flux_v), *(pulses[-1].end_ns for pulses in self.drives if pulses))


def _pulse(pulse: DrivePulse, line: MicrowaveLine, lag_ns: int) -> Pulse:
    # A program's pulse is Re(conj(envelope) exp(2πi f t - i phase)). Playing it later turns all of its carrier.
    shape, if_ghz = Shape(pulse.duration_ns, pulse.drag_ns), pulse.frequency_ghz - line.lo_ghz
    phase_rad = TAU * (if_ghz / 2 - pulse.frequency_ghz * lag_ns) - pulse.phase_rad
    return Pulse(pulse.start_ns + lag_ns, shape, pulse.amplitude * shape.peak(), if_ghz, phase_rad % TAU)


def lower(program: Program, wiring: Wiring) -> Shot:
    def pulses(qubit: int) -> tuple[Pulse, ...]:
        line = wiring.drives[qubit - 1]
        lag_ns = wiring.lag_ns(line)
        return tuple(sorted(_pulse(pulse, line, lag_ns) for pulse in program.drives if pulse.qubit == qubit))

    flux_phi0, tones = program.flux_trace() if program.flux else np.zeros(0), program.readout
    first_ghz, second_ghz = (ghz - wiring.readout.lo_ghz for ghz in tones.frequencies_ghz)
    return Shot(
        drives=(pulses(1), pulses(2)),
        flux_v=wiring.flux.volts_per_phi0 * np.pad(flux_phi0, (wiring.lag_ns(wiring.flux), 1)),
        readout=Readout(
            start_ns=tones.start_ns + wiring.lag_ns(wiring.readout),
            duration_ns=tones.duration_ns,
            gains=tones.amplitudes,
            ifs_ghz=(first_ghz, second_ghz),
            window_delay_ns=tones.window_delay_ns,
        ),
    )
