"""bringup: from design values alone to a lab on which `tune` works. Each experiment has a file of its own."""

from collections.abc import Sequence

from labctl_calibration.bringup import (
    amplitude,
    anharmonicity,
    benchmarking,
    chevron,
    coherence,
    cryoscope,
    discrimination,
    drag,
    drive_phase,
    flux_curve,
    flux_delay,
    idle_bias,
    rabi,
    ramsey,
    readout_frequency,
    readout_power,
    resonators,
    spectroscopy,
    time_of_flight,
)
from labctl_calibration.fits.result import Fit
from labctl_calibration.state import LabState
from labctl_drivers.device import Shots
from labctl_models.program import Program

EXPERIMENTS = {
    experiment.name: experiment
    for experiment in (
        *(one.EXPERIMENT for one in (time_of_flight, resonators, spectroscopy, rabi, readout_frequency, readout_power)),
        *(one.EXPERIMENT for one in (ramsey, anharmonicity, discrimination, drag, amplitude)),
        coherence.T1,
        coherence.ECHO,
        *(one.EXPERIMENT for one in (flux_curve, chevron, flux_delay, cryoscope, idle_bias, drive_phase, benchmarking)),
    )
}
"""Each stands after those that it needs."""


def analyse(routine: str, state: LabState, programs: Sequence[Program], shots: Sequence[Shots]) -> Fit:
    """The fit of a stored batch, from the state in which it was played."""
    return EXPERIMENTS[routine].fit(state, [p.with_flux_delayed(state.flux_delay_ns) for p in programs], shots)
