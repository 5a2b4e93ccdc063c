"""deploy: play a policy's waveform for the calibration, and measure its Z phases."""

import numpy as np

from labctl_calibration import gate_check
from labctl_calibration.calibrate import rebiased
from labctl_calibration.learning import Context
from labctl_calibration.state import LabState, StoredGate
from labctl_data.errors import JobFailed
from labctl_policies.ibis import INPUTS, Ibis


def deploy(context: Context, state: LabState, policy: Ibis) -> tuple[LabState, StoredGate]:
    """The state after the shots, and the policy's gate."""
    state = rebiased(state, 0)
    calibration_ghz = np.array([getattr(state.calibrated, name).value for name in INPUTS])
    for name in policy.uncovered(calibration_ghz):
        low, high = policy.coverage.ranges_ghz[name]
        raise JobFailed(
            f"{name} is {getattr(state.calibrated, name).value:.5f}, and the policy was trained on {low:.5f} to "
            f"{high:.5f}; create a lab whose --chip is nearer to this one"
        )
    gate = gate_check.draft(
        state, policy.coverage.task.gate, policy.flux(calibration_ghz), gate_check.line_filter(state)
    )
    state = gate_check.measure_phases(context, state, gate)
    return state, gate_check.finished(state, gate, "ibis")
