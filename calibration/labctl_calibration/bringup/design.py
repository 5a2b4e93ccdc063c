"""Turn what was measured into the chip's design values, and keep the bias and the drives in step with them."""

import numpy as np
from numpy.typing import ArrayLike

from labctl_calibration.bringup.sweeps import with_drives
from labctl_calibration.fits.least_squares import Array
from labctl_calibration.fits.result import Refused
from labctl_calibration.state import LabState
from labctl_models.chip import BIAS_LIMIT_PHI0, FLUX_LIMIT_PHI0, Chip
from labctl_models.forward import repeated
from labctl_models.hamiltonian import Frequencies
from labctl_models.scoring import batch_frequencies

USABLE_BIAS_PHI0 = 0.9 * BIAS_LIMIT_PHI0
"""The rest is kept for following the drift."""

_NEAREST_IDLE = 10
"""The coupler idles at least so many couplings from each qubit."""

_ZZ_PER_GHZ = 1e-5
"""What a coupler that idles nearer the qubits is taken to cost. It decides between two zeros of the ZZ."""


def at_biases(chip: Chip, biases_phi0: ArrayLike) -> Frequencies:
    biases = np.atleast_1d(biases_phi0)
    return batch_frequencies(repeated(chip, len(biases)).biased(biases), 0.0)


def dressed_ghz(chip: Chip, bias_phi0: float) -> Array:
    return np.ravel(at_biases(chip, bias_phi0)[:2])


def gaps(chip: Chip, biases_phi0: Array) -> Array:
    """How many couplings the coupler is from the nearer qubit, on the side where it idles."""
    coupler_ghz = at_biases(chip, biases_phi0).coupler_ghz
    pairs = (chip.q1_ghz, chip.g1_ghz), (chip.q2_ghz, chip.g2_ghz)
    return np.asarray(np.min([(coupler_ghz - q) * np.sign(chip.coupler_idle_ghz - q) / g for q, g in pairs], 0))


def with_design(state: LabState, **values: float) -> LabState:
    """The best guess so far, with these values, as the design. The belief was about the old design, and goes."""
    chip = state.best_chip.replace(skew_rad=values.pop("skew_rad", state.best_chip.skew_rad))
    longest_us = {f"t2_{q}_us": 2 * values.get(f"t1_{q}_us", getattr(chip, f"t1_{q}_us")) for q in ("q1", "q2")}
    values |= {key: min(values.get(key, getattr(chip, key)), most) for key, most in longest_us.items()}
    try:
        design = chip.updated({key: float(value) for key, value in values.items()})
    except ValueError as error:
        raise Refused(f"the fit gives a chip that cannot be: {error}") from None
    return state.replace(drift=state.drift.moved_to(design), belief=None, calibration=None)


def with_qubits_at(state: LabState, frequencies_ghz: ArrayLike) -> LabState:
    """The drives at these frequencies, and the design's bare qubits moved to agree."""
    chip = state.best_chip
    first, second = frequencies_ghz - dressed_ghz(chip, state.bias_phi0) + [chip.q1_ghz, chip.q2_ghz]
    return with_drives(with_design(state, q1_ghz=first, q2_ghz=second), frequency_ghz=frequencies_ghz)


def quietest_bias(chip: Chip, limit_phi0: float = USABLE_BIAS_PHI0) -> float:
    """The bias with the least static ZZ, of those from which a pulse can bring the coupler to a qubit."""
    biases = np.linspace(-limit_phi0, limit_phi0, 361)
    found, away = at_biases(chip, biases), gaps(chip, biases)
    allowed = away >= min(_NEAREST_IDLE, away.max())
    if chip.model != "rwa":  # at its top the coupler does not follow the flux
        allowed &= (found.coupler_ghz < chip.coupler_max_ghz - 0.15) | (away == away[allowed].min())
    reached = np.minimum(*(gaps(chip, biases + sign * 0.9 * FLUX_LIMIT_PHI0) for sign in (-1, 1)))
    allowed &= reached <= max(1, reached[allowed].min())
    cost = np.abs(found.zz_ghz) - _ZZ_PER_GHZ * away * max(chip.g1_ghz, chip.g2_ghz)
    return float(biases[np.argmin(np.where(allowed, cost, np.inf))])


def idling_at(state: LabState, bias_phi0: float) -> LabState:
    """The same chip, described from this idle point, which calibrations then keep."""
    chip = state.best_chip
    found = at_biases(chip, bias_phi0)
    idle_ghz = float(found.coupler_ghz[0])
    scale = (idle_ghz / chip.coupler_idle_ghz) ** 0.5 if chip.model == "jackal" else 1.0
    values = {"g1_ghz": scale * chip.g1_ghz, "g2_ghz": scale * chip.g2_ghz, "coupler_idle_ghz": idle_ghz}
    state = with_design(state, **values, flux_offset_phi0=-chip.flux_gain * bias_phi0)
    return with_drives(state.replace(bias_phi0=bias_phi0), frequency_ghz=np.ravel(found[:2]))
