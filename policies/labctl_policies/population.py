"""The drifted chips that a policy is trained and judged on, as it meets them after a calibration."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labctl_models.chip import Chip
from labctl_models.drift import Drift
from labctl_models.forward import repeated
from labctl_models.hamiltonian import idle_slope_ghz_per_phi0
from labctl_models.scoring import batch_frequencies
from labctl_policies.ibis import INPUTS, Task

CALIBRATION_SIGMA_GHZ = np.array([1e-4, 1e-4, 1e-3])
"""The calibration error that training and evaluation assume, for each of `INPUTS`."""

_COUPLER_RANGE_GHZ = 0.005
"""A lab's bias puts the coupler back at its design frequency to well within this."""


class Population(NamedTuple):
    chips: Chip
    calibrations_ghz: NDArray[np.float64]


def _inputs(chips: Chip) -> NDArray[np.float64]:
    return np.stack(batch_frequencies(chips, 0.0)[: len(INPUTS)], axis=-1)


def calibrated(chips: Chip, rng: np.random.Generator, spread_ghz: float = 0.0) -> Population:
    """These chips with their flux offset cancelled by a bias, but for the calibration's error and `spread_ghz`."""
    count = len(chips.q1_ghz)
    noise = CALIBRATION_SIGMA_GHZ * rng.normal(size=(count, len(INPUTS)))
    left_ghz = spread_ghz * rng.uniform(-1, 1, count) - noise[:, 2]
    chips = chips.replace(flux_offset_phi0=left_ghz / idle_slope_ghz_per_phi0(chips))
    return Population(chips, _inputs(chips) + noise)


def input_ranges(task: Task) -> dict[str, tuple[float, float]]:
    """Wide enough for every calibration that a lab with this drift can reach."""
    prior = Drift(design=task.design, preset=task.drift).as_prior()
    corners = prior.chips(np.sign(prior.draw(128, np.random.default_rng(0)))).replace(flux_offset_phi0=np.zeros(128))
    centre = _inputs(repeated(task.design))[0]
    reach = np.r_[1.02 * np.abs(_inputs(corners) - centre).max(0)[:2], _COUPLER_RANGE_GHZ]
    return {name: (float(c - r), float(c + r)) for name, c, r in zip(INPUTS, centre, reach, strict=True)}


def training_population(task: Task, count: int, rng: np.random.Generator) -> Population:
    """Chips that fill the input ranges evenly. Any first few of them do so too."""
    from scipy.stats import qmc  # slow to import

    drift = Drift(design=task.design, preset=task.drift)
    points = 2 * qmc.Sobol(len(drift.names), rng=rng).random(count) - 1
    points[:, :2] *= np.ptp(list(input_ranges(task).values())[:2], axis=1) / 2 / drift.half_widths()[:2]
    return calibrated(drift.chips(points), rng, _COUPLER_RANGE_GHZ)
