"""Calibrate a drifting superconducting chip and tune its two-qubit gates in few shots."""

import importlib
from typing import TYPE_CHECKING, Any

from labctl_data.errors import BadInput, BudgetExceeded, JobFailed

if TYPE_CHECKING:
    from labctl.lab import Lab
    from labctl.research.diagnosis import diagnose
    from labctl.research.environment import GateEnv
    from labctl.research.evaluation import evaluate
    from labctl.research.training import train
    from labctl.simulation import simulate
    from labctl.tables.fitting import fit

__all__ = [
    "BadInput",
    "BudgetExceeded",
    "GateEnv",
    "JobFailed",
    "Lab",
    "diagnose",
    "evaluate",
    "fit",
    "simulate",
    "train",
]

_HOMES = {
    "Lab": "lab",
    "evaluate": "research.evaluation",
    "fit": "tables.fitting",
    "simulate": "simulation",
    "train": "research.training",
    "GateEnv": "research.environment",
    "diagnose": "research.diagnosis",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that commands which only read a lab do not wait for JAX."""
    if name not in _HOMES:
        raise AttributeError(f"module 'labctl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"labctl.{_HOMES[name]}"), name)
