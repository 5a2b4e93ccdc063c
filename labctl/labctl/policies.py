"""Find the policy for a task, and train it if there is none."""

import functools
import time
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from labctl.cache import cache_folder
from labctl.folder import PathName
from labctl.inputs import ChipValues, check_choice, check_range, design_chip, refusing
from labctl.progress import Progress, showing
from labctl_data.errors import BadInput, JobFailed
from labctl_models.chip import Chip, Model
from labctl_models.drift import Drift, Preset
from labctl_models.fidelity import GateName
from labctl_policies import library, training
from labctl_policies.breeding import design_starts
from labctl_policies.descent import Vector
from labctl_policies.ibis import MAX_DURATION_NS, MIN_DURATION_NS, Coverage, Ibis, Task

PolicyName: TypeAlias = Literal["ibis"]
_USELESS_ERROR = 0.1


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
    return Task.for_lab(drift.design, drift.preset, gate, check_duration(duration_ns))


def policy_for(task: Task, progress: Progress) -> Ibis:
    """A shipped or cached policy, or else a new one."""
    folder = cache_folder() / "policies"
    with refusing():
        policy = library.find_policy(task, folder)
    if policy is None:
        library.save_policy(training.train(task, progress=progress.advance), folder)
        return policy_for(task, progress)
    if (error := policy.coverage.median_free_z_error) > _USELESS_ERROR:
        raise JobFailed(
            f"training found no {task.gate} of {policy.coverage.duration_ns} ns for this chip (its error is "
            f"{error:.2g}), so no shots were spent; try a longer --duration"
        )
    return policy


def starts_for(task: Task, progress: Progress) -> list[Vector]:
    """Shipped or cached waveforms from which GRAPE starts, or else new ones."""
    folder = cache_folder() / "policies"
    with refusing():
        starts = library.find_starts(task, folder)
    if not starts:
        library.save_starts(task, starts := _new_starts(task, 1.0, 0, progress), folder)
    return starts


def _new_starts(task: Task, effort: float, seed: int, progress: Progress) -> list[Vector]:
    return design_starts(task, effort, seed, functools.partial(progress.advance, "Searching pulses for GRAPE"))


class Trained(Coverage):
    files: list[str]
    training_s: float


def train(
    policy: PolicyName = "ibis",
    *,
    device: Model = "jackal",
    chip: ChipValues = None,
    drift: Preset = "hidden",
    gate: GateName = "sqrt_iswap",
    duration_ns: float | None = None,
    starts: bool = False,
    effort: float = 1.0,
    seed: int = 0,
    out: PathName | None = None,
    quiet: bool = False,
) -> Trained:
    """Train a policy on a model, and store it in the user's cache or in `out`. It spends no shots.

    With `starts`, also search the waveforms from which `refine` starts. `effort` scales the work.
    """
    check_range("the effort", effort, 0.01, 100)
    check_range("the seed", seed, 0, 2**63, whole=True)
    task = task_for(checked_drift(design_chip(device, chip), drift), gate, duration_ns, policy)
    folder, began = cache_folder() / "policies" if out is None else Path(out), time.perf_counter()
    with refusing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with showing(quiet) as progress:
        trained = training.train(task, effort, seed, progress.advance)
        files = [library.save_policy(trained, folder)]
        if starts:
            files.append(library.save_starts(task, _new_starts(task, effort, seed, progress), folder))
    return Trained(**dict(trained.coverage), files=list(map(str, files)), training_s=time.perf_counter() - began)
