"""Chips, programs, gates, beliefs and the physics. Pure: nothing here reads or writes a file."""

import jax

from labctl_models.chip import DESIGNS, JACKAL, RWA, SIMPLIFIED, Chip
from labctl_models.response import gate_error

jax.config.update("jax_enable_x64", True)

__all__ = ["DESIGNS", "JACKAL", "RWA", "SIMPLIFIED", "Chip", "gate_error"]
