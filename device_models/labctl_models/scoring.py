"""The errors of a finished gate on known chips."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from labctl_models.chip import TAU, Chip
from labctl_models.fidelity import TARGETS, free_z_error, infidelity, leakage, with_z, z_phases
from labctl_models.forward import repeated
from labctl_models.gate import Gate
from labctl_models.hamiltonian import Frequencies, frequencies
from labctl_models.line import STEPS_PER_NS
from labctl_models.records import Record
from labctl_models.response import Response, each, prepare, respond

FINE_STEPS_PER_NS = 16
_BLOCK = 32
"""Batches of any length are cut into blocks of this many chips, so that one compilation serves them all."""


def _in_blocks(function, chips: Chip):  # type: ignore[no-untyped-def]
    count = len(chips.q1_ghz)
    size = min(_BLOCK, count) if count == 1 else _BLOCK
    picks = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
    parts = [function(jax.tree.map(lambda numbers: numbers[rows], chips)) for rows in picks]  # noqa: B023
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:count], *parts)


@jax.jit
def _frequencies(chips: Chip, bias_phi0: float) -> Frequencies:
    return jax.vmap(frequencies)(chips.biased(bias_phi0))


def batch_frequencies(chips: Chip, bias_phi0: float) -> Frequencies:
    found: Frequencies = _in_blocks(lambda block: _frequencies(block, bias_phi0), chips)
    return found


@functools.partial(jax.jit, static_argnums=(4, 5, 6, 7))
def _responses(
    chips: Chip, bias_phi0: float, samples: Array, turns: Array, window: int, skip: int, rate: float, steps_per_ns: int
) -> Response:
    def one(chip: Chip) -> Response:
        found = respond(prepare(chip, rate, steps_per_ns), samples, window, skip, rate, steps_per_ns)
        return found._replace(matrix=z_phases(turns)[:, None] * found.matrix)

    return each(one, chips.biased(bias_phi0))


def responses(gate: Gate, chips: Chip, copies: int = 1, steps_per_ns: int = STEPS_PER_NS) -> Response:
    """On each chip, U of the last of `copies` gates in a row, in the gate's frame."""
    window, samples = len(gate.flux_phi0), gate.played(copies, chips.ring_ns)
    turns = TAU * np.array(gate.frame_ghz) * gate.duration_ns
    fixed = window, (copies - 1) * window, gate.sample_rate_gsps, steps_per_ns
    found: Response = _in_blocks(lambda block: _responses(block, gate.bias_phi0, samples, turns, *fixed), chips)
    return found


class Errors(NamedTuple):
    """Each 1 - average gate fidelity, for each chip."""

    leakage: NDArray[np.float64]
    free_z: NDArray[np.float64]
    coherent: NDArray[np.float64]
    total: NDArray[np.float64]


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, None, None))
def _errors(response: Response, target: Array, z_rad: Array) -> tuple[Array, ...]:
    coherent = infidelity(with_z(response.matrix, z_rad), target)
    return leakage(response.matrix), free_z_error(response.matrix, target), coherent, coherent + response.decoherence


def errors(gate: Gate, found: Response) -> Errors:
    z_rad = jnp.array([gate.z_before_rad, gate.z_after_rad])
    return Errors(*map(np.asarray, _errors(found, TARGETS[gate.gate] + 0j, z_rad)))


class Score(Record):
    """A gate on one chip. `free_z_error` has the best Z angles there are, and `coherent_error` the gate's own.

    `repeated_error` is that of the gate right after itself, and `total_error` adds decoherence to `coherent_error`.
    """

    duration_ns: float
    peak_flux_phi0: float
    idle_zz_khz: float
    leakage: float
    free_z_error: float
    coherent_error: float
    repeated_error: float
    total_error: float

    @classmethod
    def of(cls, gate: Gate, alone: Response, second: Response, zz_ghz: float) -> "Score":
        """From a solver's responses, as batches of one, to the gate alone and to the second of two."""
        first = errors(gate, alone)
        return cls(
            duration_ns=gate.duration_ns,
            peak_flux_phi0=np.abs(gate.played(2, 10)).max(),
            idle_zz_khz=1e6 * zz_ghz,
            leakage=first.leakage[0],
            free_z_error=first.free_z[0],
            coherent_error=first.coherent[0],
            repeated_error=errors(gate, second).coherent[0],
            total_error=first.total[0],
        )


def score(gate: Gate, chip: Chip) -> Score:
    batch = repeated(chip)
    alone, second = (responses(gate, batch, copies, FINE_STEPS_PER_NS) for copies in (1, 2))
    return Score.of(gate, alone, second, float(batch_frequencies(batch, gate.bias_phi0).zz_ghz[0]))
