"""calibrate: the two qubit frequencies and the coupler's, and the bias that puts the coupler back at idle."""

import numpy as np

from labctl_calibration import probes
from labctl_calibration.inference import grid
from labctl_calibration.inference.choice import Probe
from labctl_calibration.inference.likelihood import Floats
from labctl_calibration.learning import Study, learn, retuned
from labctl_calibration.state import LabState
from labctl_drivers.device import Device
from labctl_models.chip import Chip
from labctl_models.predistortion import Filter
from labctl_models.scoring import batch_frequencies

_TOLERANCES_GHZ = np.array([1e-5, 1e-5, 8e-4])
_BATCH_SHOTS = (240, 240, 300, 360, 480, 600, 720, 900, 1100)
_ROUGH_BATCH_SHOTS = (*_BATCH_SHOTS, 1500, 2000, 2500)
_COUPLER_SLACK_GHZ = 0.002


def _goals(state: LabState, chips: Chip) -> Floats:
    return np.stack(batch_frequencies(chips, state.bias_phi0)[:3], axis=-1) / _TOLERANCES_GHZ


def ramsey_probes(state: LabState) -> list[Probe]:
    now = state.calibration or retuned(state).calibration
    assert now is not None
    return list(probes.ramsey(state, [now.dressed_q1_ghz.sigma, now.dressed_q2_ghz.sigma]))


def _rebiased(state: LabState, sigmas: float) -> LabState:
    """Cancel the flux offset, if the coupler is off its design frequency by more than this many sigmas."""
    assert state.calibration is not None
    coupler, chip = state.calibration.coupler_ghz, state.known.mean_chip()
    if abs(coupler.value - chip.coupler_idle_ghz) < max(sigmas * coupler.sigma, _COUPLER_SLACK_GHZ):
        return state
    return retuned(state.replace(bias_phi0=-chip.flux_offset_phi0 / chip.flux_gain))


def from_scratch(device: Device, state: LabState, rng: np.random.Generator) -> LabState:
    """Forget the belief and calibrate from the prior."""
    stale = {name: stored.replace(stale=True) for name, stored in state.gates.items()}
    state = retuned(state.replace(belief=grid.from_prior(state.drift.as_prior(), rng), gates=stale))

    def candidates(state: LabState) -> list[Probe]:
        return [*ramsey_probes(state), *probes.plateaus(state, ("10", "01"), rng)]

    study = Study(_goals, candidates, _ROUGH_BATCH_SHOTS if state.drift.preset == "rough" else _BATCH_SHOTS, 1)
    state = _rebiased(learn(device, state, study, rng, lambda state: _rebiased(state, 5)), 0)
    return state.replace(predistortion=Filter.for_line(state.known.mean_chip()))
