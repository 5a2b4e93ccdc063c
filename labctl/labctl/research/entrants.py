"""Who meets which chips in an evaluation: each policy, for each model that it is trained on and each seed."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from labctl.inputs import refusing
from labctl.policies.own import PULSE_SUFFIXES, Named, Playable, own_policy, own_pulse
from labctl.policies.stored import policy_folder, stored_or_trained
from labctl.progress import Progress
from labctl.research.training import sweep
from labctl_data.errors import BadInput
from labctl_models.chip import Chip, Model
from labctl_models.fidelity import GateName
from labctl_policies import library
from labctl_policies.protocol import Policy
from labctl_policies.task import Coverage, Recipe, Task
from labctl_policies.trained import TrainedPolicy, coverage_of


@dataclasses.dataclass(frozen=True)
class Entrant:
    """One policy, as trained from each of some seeds."""

    name: str
    policies: Sequence[Policy]

    @property
    def records(self) -> list[Coverage]:
        return [record for policy in self.policies if (record := coverage_of(policy))]

    @property
    def trained_on(self) -> Model | None:
        """From the policy's own record, where it has one."""
        return self.records[0].task.design.model if self.records else None

    def each(self) -> list[Named]:
        return [Named(self.name, policy) for policy in self.policies]


def _from_folder(folder: Path) -> list[TrainedPolicy]:
    paths = (path for path in folder.glob("*.npz") if not path.name.startswith("starts-"))
    with refusing():
        policies = sorted(map(library.load_policy, paths), key=lambda policy: policy.coverage.recipe.seed)
    if len({library.policy_name(p.coverage.task, p.coverage.recipe.replace(seed=0)) for p in policies}) != 1:
        raise BadInput(f"{folder} must hold the seeds of one training, as `train --seeds N --out DIR` leaves them")
    return policies


def own_entrant(given: Playable, design: Chip, gate: GateName) -> Entrant:
    """As for `deploy`, or a pulse's file, or a folder with a file for each seed."""
    path = Path(given) if isinstance(given, str | os.PathLike) and given != "" else None
    if path and path.is_dir():
        return Entrant(path.resolve().name, _from_folder(path))
    is_pulse = path and path.suffix.lower() in PULSE_SUFFIXES
    own = own_pulse(path, design, gate) if path and is_pulse else own_policy(given)
    return Entrant(own.name, [own.policy])


def built_in_entrants(
    tasks: Sequence[Task],
    calibration_error: float,
    seeds: int | None,
    scheduler: str | None,
    workers: int | None,
    progress: Progress,
) -> list[Entrant]:
    """The policy that `deploy` would play for each task, or with `seeds`, the default recipe from each of those."""
    if seeds is None:
        return [Entrant(task.policy, [stored_or_trained(task, progress, calibration_error)]) for task in tasks]
    runs = [(task, Recipe(calibration_error=calibration_error, seed=seed)) for task in tasks for seed in range(seeds)]
    trained = sweep(runs, policy_folder(), scheduler, workers, progress)
    return [Entrant(task.policy, trained[k * seeds : (k + 1) * seeds]) for k, task in enumerate(tasks)]
