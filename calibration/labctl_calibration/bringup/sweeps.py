"""Build the programs of a sweep, and turn their shots into one curve for each qubit."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from labctl_calibration.fits.least_squares import Array
from labctl_calibration.fits.result import Fit, Refused
from labctl_calibration.state import PULSE_NS, Drive, LabState
from labctl_drivers.device import Shots
from labctl_models.program import DrivePulse, FluxPulse, Program

_SETTLE_NS = 4


def program(
    state: LabState, shots: int, drives: Iterable[DrivePulse] = (), flux: Sequence[FluxPulse] = (), wait_ns: int = 0
) -> Program:
    """These pulses, a wait, and the lab's readout."""
    drives, rate = tuple(drives), state.drift.design.sample_rate_gsps
    ends = [pulse.end_ns for pulse in drives] + [pulse.spans_ns(rate)[-1][1] + _SETTLE_NS for pulse in flux]
    readout = state.readout.replace(start_ns=max(ends, default=0) + wait_ns)
    settings = {"sample_rate_gsps": rate, "bias_phi0": state.bias_phi0, "shots": shots}
    return Program(drives=drives, flux=tuple(flux), readout=readout, **settings)


def flipped(state: LabState) -> list[DrivePulse]:
    return [drive.pulse(0, np.pi) for drive in state.drives]


def plateau(state: LabState, level_phi0: float, length_ns: int, start_ns: int = PULSE_NS) -> FluxPulse:
    return FluxPulse(start_ns=start_ns, samples_phi0=(level_phi0,) * (length_ns * state.drift.design.sample_rate_gsps))


def with_readout(one: Program, **changes: object) -> Program:
    return one.replace(readout=one.readout.replace(**changes))


def pulses_on(one: Program, qubit: int) -> list[DrivePulse]:
    return [pulse for pulse in one.drives if pulse.qubit == qubit]


def scans(centres_ghz: Sequence[float], reach_ghz: float, points: int, band_ghz: tuple[float, float]) -> Array:
    """For each point (row), a frequency near each centre (column), as far as the device's band allows."""
    low, high = np.clip(np.add.outer([-reach_ghz, reach_ghz], centres_ghz), band_ghz[0] + 1e-6, band_ghz[1] - 1e-6)
    return np.asarray(np.linspace(low, high, points))


def mean_points(shots: Sequence[Shots]) -> Array:
    """The mean IQ point of each program (row) and qubit (column)."""
    return np.array([points.mean(0) for points in shots])


def in_level_1(chances: Array) -> Array:
    """From rows of the nine outcomes' chances to each qubit's chance of level 1."""
    levels = chances.reshape(-1, 3, 3)
    return np.stack([levels[:, 1].sum(-1), levels[:, :, 1].sum(-1)], 1)


def excited(state: LabState, shots: Sequence[Shots]) -> Array:
    """The population of level 1 for each program (row) and qubit (column), with the readout's errors undone."""
    read = np.array([state.bench.counts(points) / len(points) for points in shots])
    return in_level_1(read @ np.linalg.inv(state.bench.confusion()))


def for_each_qubit(fit: Callable[[int], Fit]) -> Fit:
    """One fit of both qubits' fits, whose values are named `q1.<name>` and `q2.<name>`."""
    fits = {}
    for qubit in (1, 2):
        try:
            fits[qubit] = fit(qubit)
        except Refused as refusal:
            raise Refused(f"qubit {qubit}: {refusal}") from None
    return Fit(
        values={f"q{q}.{name}": value for q, one in fits.items() for name, value in one.values.items()},
        views=tuple(view.replace(title=f"Qubit {q}: {view.title}") for q, one in fits.items() for view in one.views),
        notes=tuple(f"Qubit {q}: {note}" for q, one in fits.items() for note in one.notes),
    )


def pair(values: Mapping[str, float], name: str) -> tuple[float, float]:
    return values[f"q1.{name}"], values[f"q2.{name}"]


def of_drives(state: LabState, name: str) -> Array:
    return np.array([getattr(drive, name) for drive in state.drives], float)


def with_drives(state: LabState, **pairs: ArrayLike) -> LabState:
    def changed(index: int, drive: Drive) -> Drive:
        values: Mapping[str, float] = {name: np.asarray(both)[index] for name, both in pairs.items()}
        return drive.replace(**values)

    return state.replace(drives=tuple(changed(index, drive) for index, drive in enumerate(state.drives)))
