"""refine: GRAPE over the belief, then measure what error is left and correct it."""

import numpy as np

from labctl_calibration import gate_check
from labctl_calibration.learning import Context
from labctl_calibration.state import LabState
from labctl_models.fidelity import GateName
from labctl_policies.grape import Grape

_CORRECTIONS = 3
_WORTHWHILE = 0.03
"""A correction must take this share off the error, since it has to be measured again."""


def refine(
    context: Context, state: LabState, name: GateName, duration_ns: int | None = None, hold_hours: float = 1.0
) -> LabState:
    """Without a duration, the gate is shortened as far as pays."""

    def optimiser() -> Grape:
        return Grape(state.known, state.bias_phi0, gate_check.line_filter(state), name, hold_hours, context.rng)

    grape = optimiser()
    pulse = grape.search(np.array(state.gate(name).gate.flux_phi0), duration_ns, context.say)
    for correction in range(_CORRECTIONS + 1):
        gate = gate_check.draft(state, name, pulse.flux_phi0, grape.filter)
        state = gate_check.measure_gate(context, state, gate)
        if correction == _CORRECTIONS or context.out_of_shots:
            break
        context.say("Correcting the gate")
        before = Grape(state.known, state.bias_phi0, grape.filter, name, hold_hours, context.rng).checked(pulse.flux_phi0)
        grape = optimiser()
        if (pulse := grape.polish(pulse.flux_phi0, steps=100)).error > (1 - _WORTHWHILE) * before.error:
            break
    return gate_check.keep_better(state, gate_check.finished(state, gate, "grape"))
