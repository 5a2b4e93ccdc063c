"""The loop that all Bayesian routines share: plan a batch, play it, update the belief."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from labctl_calibration.inference import grid
from labctl_calibration.inference.choice import Probe, choose, ensemble
from labctl_calibration.inference.likelihood import Floats
from labctl_calibration.state import Calibration, LabState
from labctl_drivers.device import Device
from labctl_models.belief import Batch
from labctl_models.chip import Chip
from labctl_models.program import Program
from labctl_models.scoring import batch_frequencies


@dataclass(frozen=True)
class Study:
    """What to learn, from which probes, and the most shots that each batch may take.

    `goals` gives each chip a row of quantities, scaled so that the study is done when their variances add up to one.
    """

    goals: Callable[[LabState, Chip], Floats]
    probes: Callable[[LabState], Sequence[Probe]]
    batch_shots: Sequence[int]
    least_batches: int = 0


def play(device: Device, state: LabState, programs: Sequence[Program]) -> Batch:
    return Batch(programs=tuple(programs), counts=[state.bench.counts(shots) for shots in device.run(programs)])


def fit(state: LabState, batch: Batch, rng: np.random.Generator) -> LabState:
    """The state after a batch. Raises `grid.Contradiction` if the model is trusted and cannot explain it."""
    return retuned(state.replace(belief=grid.update(state.known, batch, state.bench, rng, state.model_fits)))


def retuned(state: LabState) -> LabState:
    """The state with its calibration and drive frequencies read off its belief."""
    belief = state.known
    q1, q2, coupler, _ = map(belief.estimate, batch_frequencies(belief.prior.chips(belief.points), state.bias_phi0))
    return state.replace(
        calibration=Calibration(dressed_q1_ghz=q1, dressed_q2_ghz=q2, coupler_ghz=coupler, bias_phi0=state.bias_phi0),
        drives=tuple(drive.replace(frequency_ghz=ghz.value) for drive, ghz in zip(state.drives, (q1, q2), strict=True)),
    )


def learn(
    device: Device,
    state: LabState,
    study: Study,
    rng: np.random.Generator,
    adjust: Callable[[LabState], LabState] = lambda state: state,
) -> LabState:
    """Play batches until the study is done or has none left. `adjust` may change the settings after each."""
    for played, shots in enumerate(study.batch_shots):
        points = ensemble(state.known, rng)
        goals = study.goals(state, state.known.prior.chips(points))
        if played >= study.least_batches and goals.var(0).sum() < 1:
            break
        programs = choose(state.known, state.bench, points, goals, study.probes(state), shots)
        state = adjust(fit(state, play(device, state, programs), rng))
    return state


def sharpened(state: LabState, rng: np.random.Generator) -> LabState:
    return retuned(state.replace(belief=grid.sharpen(state.known, state.bench, rng)))
