"""The policies and pulses that users bring: files from `train`, `module:object`, Python objects and waveforms."""

import dataclasses
import os
import pkgutil
import re
import sys
import typing
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labctl.folder import PathName
from labctl.gate_files import read_gate
from labctl.inputs import check_choice, refusing
from labctl_data.errors import BadInput
from labctl_models.chip import Chip
from labctl_models.fidelity import GateName
from labctl_models.gate import QUIET_NS, Gate
from labctl_policies import library
from labctl_policies.protocol import Fixed, Policy, Unplayable, checked_samples
from labctl_policies.task import MIN_DURATION_NS, PolicyName
from labctl_policies.trained import TrainedPolicy, coverage_of
from labctl_policies.trial import Trial

Playable: TypeAlias = PolicyName | PathName | Policy
Waveform: TypeAlias = PathName | ArrayLike
PULSE_SUFFIXES = (".json", ".csv", ".npy")


@dataclasses.dataclass(frozen=True)
class Named:
    name: str
    policy: Policy


def is_built_in(policy: object) -> typing.TypeGuard[PolicyName]:
    return isinstance(policy, str) and policy in typing.get_args(PolicyName)


def _imported(name: str) -> object:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        found = pkgutil.resolve_name(name)
        return found() if isinstance(found, type) else found
    except Exception as error:  # the user's code may raise anything
        raise BadInput(f"{name} cannot be loaded: {type(error).__name__}: {error}") from error


def own_policy(given: Playable) -> Named:
    if isinstance(given, str) and re.fullmatch(r"[\w.]+:[\w.]+", given) and not given.lower().endswith(".npz"):
        name, found = given, _imported(given)
    elif isinstance(given, str | os.PathLike):
        if isinstance(given, str) and re.fullmatch(r"\w*", given) and not Path(given).is_file():
            check_choice("the policy", given, PolicyName)
        if Path(given).suffix.lower() in PULSE_SUFFIXES:
            raise BadInput(f"{given} is a pulse and not a policy; give it as the waveform")
        with refusing(given if not Path(given).is_file() else ""):
            name, found = Path(given).stem, library.load_policy(Path(given))
    else:
        name, found = given.coverage.task.policy if isinstance(given, TrainedPolicy) else type(given).__name__, given
    if not isinstance(found, Policy):
        raise BadInput(f"{name} is not a policy: it has no method waveform(view)")
    return Named(name, found)


def own_pulse(given: Waveform, design: Chip, gate: GateName) -> Named:
    """The samples alone, with as many closing zeros added as they lack. The bias, filter and Z angles are the lab's."""
    rate, path = design.sample_rate_gsps, Path(given) if isinstance(given, str | os.PathLike) else None
    keys: dict[str, typing.Any] = read_gate(path) if path else {"flux_phi0": given}
    with refusing(path or ""):
        if unknown := keys.keys() - Gate.model_fields.keys():
            raise ValueError(f"{min(unknown)}: unknown key")
        if "flux_phi0" not in keys:
            raise ValueError("the key flux_phi0 is missing")
        if keys.get("sample_rate_gsps", rate) != rate:
            raise ValueError(f"it is sampled at {keys['sample_rate_gsps']!r} GS/s, and this device plays {rate} GS/s")
        if keys.get("gate", gate) != gate:
            raise ValueError(f"it is for the gate {keys['gate']}, not {gate}; name its gate with --gate")
        flux = checked_samples(keys["flux_phi0"], rate)
    needed = max(len(flux), len(np.trim_zeros(flux, "b")) + QUIET_NS * rate, MIN_DURATION_NS * rate)
    return Named(path.name if path else "waveform", Fixed(np.pad(flux, (0, needed - len(flux) + -needed % rate))))


def rehearsed(named: Named, trial: Trial) -> NDArray[np.float64]:
    """The policy's waveform on a model's chip. This is where a policy that does not fit the job is refused."""
    if coverage := coverage_of(named.policy):
        task = coverage.task
        if task.gate != trial.gate:
            raise BadInput(f"{named.name} makes {task.gate}, not {trial.gate}; name its gate with --gate")
        if task.design.sample_rate_gsps != trial.drift.design.sample_rate_gsps:
            raise BadInput(f"{named.name} is for {task.design.model}, a different chip from {trial.drift.design.model}")
    try:
        return trial.rehearse(named.policy)
    except Unplayable as error:
        raise BadInput(f"{named.name}: {error}") from None
    except Exception as error:  # the user's code may raise anything
        raise BadInput(f"{named.name} failed on a model: {type(error).__name__}: {error}") from error
