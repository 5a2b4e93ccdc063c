"""Sim-to-sim evaluation: how a policy that was trained on one model does on drifted chips of another."""

import itertools
from collections.abc import Sequence

import numpy as np

from labctl.inputs import check_range, design_chip
from labctl.policies import PolicyName, checked_drift, policy_for, task_for
from labctl.progress import showing
from labctl_data.errors import BadInput
from labctl_models.chip import Model
from labctl_models.drift import Preset
from labctl_models.fidelity import GateName
from labctl_models.records import Record
from labctl_policies.population import calibrated
from labctl_policies.training import judge


class Transfer(Record):
    trained_on: Model
    tested_on: Model
    duration_ns: int
    median_free_z_error: float
    worst_free_z_error: float
    median_total_error: float


class Evaluation(Record):
    policy: PolicyName
    gate: GateName
    drift: Preset
    chips: int
    rows: list[Transfer]


def evaluate(
    train_on: Model | Sequence[Model] | None = None,
    test_on: Model | Sequence[Model] | None = None,
    *,
    policy: PolicyName = "ibis",
    gate: GateName = "sqrt_iswap",
    duration_ns: float | None = None,
    drift: Preset = "hidden",
    chips: int = 200,
    seed: int = 0,
    quiet: bool = False,
) -> Evaluation:
    """A row for each pair of models. Every row meets the same drifts and calibration errors, and spends no shots.

    Models that are left out are jackal and simplified, or rwa if it is named on the other side.
    """
    check_range("the number of chips", chips, 1, 100_000, whole=True)
    check_range("the seed", seed, 0, 2**63, whole=True)
    trained, tested = ([models] if isinstance(models, str) else list(models or ()) for models in (train_on, test_on))
    usual: list[Model] = ["rwa"] if "rwa" in trained + tested else ["jackal", "simplified"]
    trained, tested = trained or usual, tested or usual
    drifts = {model: checked_drift(design_chip(model, None), drift) for model in (*trained, *tested)}
    tasks = {model: task_for(drifts[model], gate, duration_ns, policy) for model in trained}
    if "rwa" in drifts and len(drifts) > 1:
        raise BadInput("rwa is a different chip from jackal and simplified, so no policy carries over between them")
    rows = []
    with showing(quiet) as progress:
        for source, goal in itertools.product(trained, tested):
            ibis, rng = policy_for(tasks[source], progress), np.random.default_rng(seed)
            progress.say(f"Playing the {source} policy on {goal} chips")
            total, free_z = judge(ibis, calibrated(drifts[goal].chips(drifts[goal].draw(int(chips), rng)), rng))
            errors = {"median_free_z_error": np.median(free_z), "worst_free_z_error": free_z.max()}
            about = {"trained_on": source, "tested_on": goal, "duration_ns": ibis.coverage.duration_ns}
            rows.append(Transfer.model_validate(about | errors | {"median_total_error": np.median(total)}))
    return Evaluation(policy=policy, gate=gate, drift=drift, chips=chips, rows=rows)
