"""The cheap batch that tests an aged belief, and the few more that find the chip again after a jump."""

import numpy as np

from labctl_calibration import gate_check, probes
from labctl_calibration.inference.ageing import aged
from labctl_calibration.inference.choice import Probe, choose, ensemble
from labctl_calibration.learning import Context, Study, learn, retuned
from labctl_calibration.state import LabState
from labctl_models.gate import Gate
from labctl_models.program import Program

JUMP_SIGMAS = np.array([2.5e-4, 2.5e-4, 1.2e-3, 3e-3])
"""How far each of `ageing.DRIFTING` is first sought after a jump."""

_SHOTS, _GUARD_SHOTS, _USUAL_HOURS = 144, 24, 0.25
_FINDING_SHOTS, _TOLERANCE = (120, 144, 192, 240, 240), 4e-5


def _candidates(context: Context, state: LabState, gate: Gate) -> list[Probe]:
    return [*probes.ramsey(state), *probes.gate_trains(state, gate, ("10", "11", "+0", "++"), context.rng)]


def plan(context: Context, state: LabState, gate: Gate) -> list[Program]:
    """The probes that tell most about the gate after the usual drift, and a few that no jump can fool."""
    programs = []
    for variances, shots in ((state.watch.rates.variances(_USUAL_HOURS), _SHOTS), (JUMP_SIGMAS**2, _GUARD_SHOTS)):
        later = retuned(state.replace(belief=aged(state.known, variances, context.rng)))
        points = ensemble(later.known, context.rng)
        goals = gate_check.gate_goals(gate, later.known.prior.chips(points), 1e-6)
        programs += choose(later.known, state.bench, points, goals, _candidates(context, later, gate), shots)
    return programs


def refreshed(programs: list[Program], state: LabState) -> list[Program]:
    """The same probes, at the present bias and drive frequencies."""
    return [
        program.replace(
            drives=tuple(p.replace(frequency_ghz=state.drives[p.qubit - 1].frequency_ghz) for p in program.drives),
            bias_phi0=state.bias_phi0,
        )
        for program in programs
    ]


def found_again(context: Context, state: LabState, gate: Gate, least_batches: int = 2) -> LabState:
    """Learn until the gate is known well. Raises Contradiction if the chip is not where the belief allows."""
    study = Study(
        lambda _, chips: gate_check.gate_goals(gate, chips, _TOLERANCE),
        lambda state: _candidates(context, state, gate),
        _FINDING_SHOTS,
        least_batches,
    )
    return learn(context, state, study)
