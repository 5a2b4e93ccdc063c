"""identify: narrow the belief over what a calibration cannot see."""

import numpy as np

from labctl_calibration import gate_check, probes
from labctl_calibration.inference.likelihood import Floats
from labctl_calibration.learning import Context, Study, learn
from labctl_calibration.state import LabState
from labctl_models.belief import Belief, Interval
from labctl_models.chip import NUMBERS, Chip
from labctl_models.gate import Gate

_TOLERANCES = {
    "flux_offset_phi0": 1e-4,
    "g1_ghz": 8e-5,
    "g2_ghz": 8e-5,
    "eta1_ghz": 4e-4,
    "eta2_ghz": 4e-4,
    "etac_ghz": 1.5e-3,
    "flux_gain": 2e-3,
    "filter_tau_ns": 1e-2,
    "tail_amplitude": 2e-3,
    "tail_tau_ns": 0.4,
}
"""The study ends when the squares of the sigmas, in these units, add up to one."""

_GATE_TOLERANCE, _LIKE_BATCHES = 5e-5, 3
"""Beyond these batches, trains of the real gate teach more for their shots than plateaus do."""

_BATCH_SHOTS = (480, 720, 1200, 1800, 2400, 3600, 4800)
_ROUGH_BATCH_SHOTS = (720, 1200, 1800, 2400, 3600, 4800, 7200, 9600)


def identify(context: Context, state: LabState, slack: float = 1.0, like: Gate | None = None) -> LabState:
    """`slack` widens the tolerances, for when a gate's own measurements will supply the rest.

    With `like`, only what matters to such a gate is sought. The flux line's parameters can stand in for each other.
    """

    def goals(state: LabState, chips: Chip) -> Floats:
        if like is not None:
            return gate_check.gate_goals(like, chips, _GATE_TOLERANCE * slack**2)
        return np.stack([getattr(chips, key) / (slack * size) for key, size in _TOLERANCES.items()], axis=-1)

    context.say("Identifying the chip")
    shots = _ROUGH_BATCH_SHOTS if state.drift.preset == "rough" else _BATCH_SHOTS
    study = Study(
        goals,
        lambda state: [*probes.ramsey(state), *probes.plateaus(state, ("10", "01", "11", "++"), context.rng)],
        shots[: _LIKE_BATCHES if like else None] if state.known.exact else _BATCH_SHOTS[:2],
    )
    return learn(context, state, study)


def parameters(belief: Belief) -> dict[str, Interval]:
    """Each chip parameter that the belief leaves free."""
    chips = belief.prior.chips(belief.points)
    return {key: belief.interval(values) for key in NUMBERS if np.ptp(values := getattr(chips, key))}
