"""Train a policy, or one for each of many seeds."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from labctl.display import Shown
from labctl.folder import PathName
from labctl.inputs import check_range, refusing
from labctl.policies.stored import new_starts, newly_trained, policy_folder
from labctl.policies.tasks import TrainingOptions, described
from labctl.progress import Progress, showing
from labctl.research.cluster import check_cluster, run_jobs
from labctl_models.records import Record
from labctl_policies import library
from labctl_policies.task import Coverage, PolicyName, Recipe, Task
from labctl_policies.trained import TrainedPolicy

MAX_SEEDS = 1000


class Run(Record):
    """One seed's errors on the test chips. `steps_to_target` is when PPO first met it on the validation chips."""

    seed: int
    median_free_z_error: float
    worst_free_z_error: float | None
    median_total_error: float
    steps_to_target: int | None
    training_s: float | None
    failed: bool

    @classmethod
    def of(cls, coverage: Coverage, target: float) -> "Run":
        curve = coverage.learning_curve if coverage.recipe.algo == "ppo" else ()
        return cls(
            **coverage.model_dump(include=set(cls.model_fields)),
            seed=coverage.recipe.seed,
            steps_to_target=next((steps for steps, error in curve if error <= target), None),
            failed=coverage.median_free_z_error > target,
        )


class Trained(Coverage, Shown):
    """The record of the seed with the median total error, and a row for each seed."""

    rows: list[Run]
    failed_runs: int
    files: list[str]

    def outline(self) -> dict[str, Any]:
        task = self.task
        about = {"policy": task.policy, "trained_on": task.design.model, "gate": task.gate, "drift": task.drift}
        return about | self.model_dump(mode="json", include={"duration_ns", "failed_runs", "files", "rows"})


def sweep(
    runs: Sequence[tuple[Task, Recipe]], folder: Path, scheduler: str | None, workers: int | None, progress: Progress
) -> list[TrainedPolicy]:
    """A policy for each run. Each is stored as it finishes, and one that the folder has is not trained again."""
    paths = [folder / library.policy_name(*run) for run in runs]
    missing = {path: run for path, run in zip(paths, runs, strict=True) if not path.exists()}
    jobs = {path: functools.partial(newly_trained, *run) for path, run in missing.items()}
    stage = f"Training {len(jobs)} of {len(runs)} policies"

    def keep(_: Path, policy: TrainedPolicy) -> None:
        library.save_policy(policy, folder)
        progress.advance(stage, sum(path.exists() for path in jobs) / len(jobs))

    if jobs:
        progress.advance(stage, 0.0)
        run_jobs(jobs, keep, True, scheduler, workers, progress)
    with refusing():
        return [library.load_policy(path) for path in paths]


def train(
    policy: PolicyName = "ibis",
    *,
    seed: int = 0,
    seeds: int = 1,
    target: float = 1e-2,
    starts: bool = False,
    out: PathName | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    quiet: bool = False,
    **options: Unpack[TrainingOptions],
) -> Trained:
    """Train a policy on a model, and store it in the user's cache or in `out`. It spends no shots.

    The `options` are `device`, `chip`, `drift`, `gate`, `duration_ns` and the fields of `labctl_policies.task.Recipe`.
    `seeds` counts up from `seed`. A run has failed if its median free-Z error is above `target`.
    With `starts`, also search the waveforms from which `refine` starts.
    """
    check_range("the number of seeds", seeds, 1, MAX_SEEDS, whole=True)
    check_range("the seed", seed, 0, 2**63 - MAX_SEEDS, whole=True)
    check_range("the target error", target, 1e-9, 1)
    check_cluster(scheduler, workers)
    task, recipe = described(policy, **options)
    recipes = [recipe.replace(seed=seed + k) for k in range(int(seeds))]
    with refusing(folder := policy_folder() if out is None else Path(out)):
        folder.mkdir(parents=True, exist_ok=True)
    with showing(quiet) as progress:
        if seeds == 1 and scheduler is None and not workers:
            library.save_policy(only := newly_trained(task, recipes[0], progress), folder)
            records = [only.coverage]
        else:
            records = [p.coverage for p in sweep([(task, r) for r in recipes], folder, scheduler, workers, progress)]
        files = [folder / library.policy_name(task, recipe) for recipe in recipes]
        if starts:
            files.append(library.save_starts(task, new_starts(task, recipes[0], progress), folder))
    rows = [Run.of(record, target) for record in records]
    middle = records[np.argsort([row.median_total_error for row in rows])[len(rows) // 2]]
    return Trained(**dict(middle), rows=rows, failed_runs=sum(row.failed for row in rows), files=list(map(str, files)))
