"""Find the policy for a task, and train it if there is none."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from labctl.cache import cache_folder
from labctl.inputs import check_choice, check_range, refusing
from labctl.progress import Progress
from labctl_data.errors import BadInput, JobFailed
from labctl_models.chip import Chip
from labctl_models.drift import Drift, Preset
from labctl_models.fidelity import GateName
from labctl_policies import library, training
from labctl_policies.breeding import design_starts
from labctl_policies.descent import Vector
from labctl_policies.task import MAX_DURATION_NS, MIN_DURATION_NS, PolicyName, Recipe, Task
from labctl_policies.trained import TrainedPolicy


def policy_folder() -> Path:
    return cache_folder() / "policies"


def check_duration(duration_ns: float | None) -> int | None:
    check_range("the duration in ns", duration_ns, MIN_DURATION_NS, MAX_DURATION_NS, whole=True)
    return None if duration_ns is None else int(duration_ns)


def checked_drift(design: Chip, preset: Preset) -> Drift:
    """The drift around a design that the routines can work with."""
    check_choice("the drift", preset, Preset)
    drift = Drift(design=design, preset=preset)
    corners = drift.as_prior().chips(np.outer([-1, 1], np.ones(len(drift.names))))
    gap_ghz = min(abs(design.coupler_idle_ghz - qubit) for qubit in (design.q1_ghz, design.q2_ghz))
    needs = {
        "levels must be at least 3, since leakage is measured": design.levels >= 3,
        "q1_ghz and q2_ghz must differ by at least 0.03": abs(design.q1_ghz - design.q2_ghz) >= 0.03,
        "coupler_idle_ghz must be at least five couplings from both qubits": gap_ghz
        >= 5 * max(design.g1_ghz, design.g2_ghz),
        "coupler_idle_ghz must be at least 0.1 below coupler_max_ghz": design.model == "rwa"
        or design.coupler_idle_ghz <= design.coupler_max_ghz - 0.1,
        "flux_offset_phi0 must be within what the bias can cancel": np.all(
            np.abs(corners.flux_offset_phi0) < 0.1 * corners.flux_gain.min()
        ),
    }
    for need, met in needs.items():
        if not met:
            raise BadInput(f"in the design values, {need}")
    return drift


def task_for(drift: Drift, gate: GateName, duration_ns: float | None, policy: PolicyName = "ibis") -> Task:
    check_choice("the policy", policy, PolicyName)
    check_choice("the gate", gate, GateName)
    return Task.for_lab(drift.design, drift.preset, gate, check_duration(duration_ns), policy)


def recipe_for(task: Task, options: dict[str, Any]) -> Recipe:
    """The recipe with those options that are not None. An option that would have no effect is refused."""
    given = {name: value for name, value in options.items() if value is not None}
    with refusing():
        recipe = training.blank_coverage(task, Recipe(**given)).recipe
    needs = {
        "shots": ("the gecko policy", task.policy == "gecko"),
        "trajectories": ("noise by trajectories", recipe.noise == "trajectories"),
        "steps": ("ppo", recipe.algo == "ppo"),
        "effort": ("gradient training", recipe.algo == "gradient"),
    }
    for name, (owner, met) in needs.items():
        if name in given and not met:
            raise BadInput(f"{name} is an option of {owner} only")
    return recipe


def newly_trained(task: Task, recipe: Recipe, progress: Progress | None = None) -> TrainedPolicy:
    """It goes on from the checkpoint of an interrupted training, if there is one."""
    with refusing():
        return training.train(task, recipe, progress.advance if progress else None, cache_folder() / "unfinished")


def stored_or_trained(task: Task, progress: Progress, calibration_error: float = 1.0) -> TrainedPolicy:
    """The best shipped or cached policy, or else a new one. A failed experiment does not stand in for that."""
    recipe = Recipe(calibration_error=calibration_error)
    with refusing():
        policy = library.find_policy(task, policy_folder(), calibration_error)
    tried = (policy_folder() / library.policy_name(task, recipe)).exists()
    if policy is None or (policy.coverage.failed and not tried):
        library.save_policy(policy := newly_trained(task, recipe, progress), policy_folder())
    return policy


def policy_for(task: Task, progress: Progress) -> TrainedPolicy:
    """The same, if it is worth spending shots on."""
    policy = stored_or_trained(task, progress)
    if policy.coverage.failed:
        raise JobFailed(
            f"training found no {task.gate} of {policy.coverage.duration_ns} ns for this chip (its error is "
            f"{policy.coverage.median_free_z_error:.2g}), so no shots were spent; try a longer --duration"
        )
    return policy


def starts_for(task: Task, progress: Progress) -> list[Vector]:
    """Shipped or cached waveforms from which GRAPE starts, or else new ones."""
    with refusing():
        starts = library.find_starts(task, policy_folder())
    if not starts:
        library.save_starts(task, starts := new_starts(task, Recipe(), progress), policy_folder())
    return starts


def new_starts(task: Task, recipe: Recipe, progress: Progress) -> list[Vector]:
    advance = functools.partial(progress.advance, "Searching pulses for GRAPE")
    return design_starts(task, recipe.effort, recipe.seed, advance)
