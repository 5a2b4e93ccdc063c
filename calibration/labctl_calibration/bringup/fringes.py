"""The Ramsey fringes with which several experiments measure where a qubit is."""

from collections.abc import Sequence

import numpy as np

from labctl_calibration.bringup import design, sweeps
from labctl_calibration.fits.least_squares import Array
from labctl_calibration.state import Drive, LabState
from labctl_models.chip import TAU
from labctl_models.program import DrivePulse, Program


def quadratures(drive: Drive, delay_ns: int, phase_rad: float = 0.0) -> list[list[DrivePulse]]:
    """Two pairs of π/2 pulses. They excite a qubit δ above the drive as cos and sin of 2π δ delay + phase."""
    start = drive.pulse(0, np.pi / 2)
    return [[start, drive.pulse(delay_ns, np.pi / 2, phase_rad - turn)] for turn in (0, np.pi / 2)]


def at_bias(state: LabState, bias_phi0: float) -> LabState:
    """For one point of a sweep: this bias, with the drives where the model has the qubits there."""
    chip = state.best_chip
    shifts_ghz = design.dressed_ghz(chip, bias_phi0) - design.dressed_ghz(chip, state.bias_phi0)
    moved = sweeps.with_drives(state, frequency_ghz=sweeps.of_drives(state, "frequency_ghz") + shifts_ghz)
    return moved.replace(bias_phi0=bias_phi0)


def on_both(state: LabState, delays_ns: Sequence[int], shots: int) -> list[Program]:
    """Both quadratures at each delay, on both qubits at once."""
    pairs = (zip(*(quadratures(drive, delay) for drive in state.drives), strict=True) for delay in delays_ns)
    return [sweeps.program(state, shots, first + second) for pair in pairs for first, second in pair]


def detuning_ghz(delays_ns: Array, phasors: Array) -> float:
    """The frequency at which these phasors turn, from zero phase. Delays a few times apart leave it no aliases."""
    tries = np.arange(-0.5 / delays_ns.min(), 0.5 / delays_ns.min(), 0.002 / delays_ns.max())
    return float(tries[np.argmax((np.exp(-1j * TAU * np.outer(tries, delays_ns)) @ phasors).real)])
