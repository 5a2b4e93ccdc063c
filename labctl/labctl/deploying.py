"""From what a user names as a policy to the routine that plays it."""

from typing import TypeAlias

from labctl.folder import PathName
from labctl.policies import PolicyName, policy_for, task_for
from labctl.progress import Progress
from labctl_calibration.deploy import deploy
from labctl_calibration.state import LabState
from labctl_calibration.tune import Routine
from labctl_data.errors import BadInput
from labctl_models.drift import Drift
from labctl_models.fidelity import GateName

Playable: TypeAlias = PolicyName
Waveform: TypeAlias = PathName


def deployment(
    drift: Drift,
    policy: Playable,
    gate: GateName,
    duration_ns: float | None,
    waveform: Waveform | None,
    progress: Progress,
) -> Routine:
    """Bad input is refused here, before any shot."""
    if waveform is not None:
        raise BadInput("deploy plays only policies")
    ibis = policy_for(task_for(drift, gate, duration_ns, policy), progress)
    return lambda context, state: LabState.with_gate(*deploy(context, state, ibis))
