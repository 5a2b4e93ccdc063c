"""Time evolution. A step's propagator depends on one scalar, so it is read from a Chebyshev table."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from labctl_models.chip import FLUX_LIMIT_PHI0, Chip
from labctl_models.hamiltonian import blocks, coupler_ghz, times

_TERMS, _SQUARINGS = 20, 5
_OVERSHOOT_GHZ = 0.3
"""How far the staircase of a sharp edge may pass the frequencies that the coupler really has."""

_ANGLES = np.pi * (np.arange(_TERMS) + 0.5) / _TERMS
_TO_COEFFICIENTS = np.cos(np.outer(np.arange(_TERMS), _ANGLES)) * np.r_[1, np.full(_TERMS - 1, 2)][:, None] / _TERMS


class Table(NamedTuple):
    """exp(-iH dt) of each sector, as a series in the coupler's frequency: real and imaginary coefficients."""

    centre_ghz: Array
    half_width_ghz: Array
    coefficients: list[Array]


def _propagators(angles: Array) -> Array:
    """exp(-i angles) by scaling and squaring, to 1e-8 while the eigenvalues lie within 10 of their mean."""
    one = np.eye(angles.shape[-1])
    mean = jnp.sum(angles * one, (-2, -1), keepdims=True) / len(one)
    small = -1j * (angles - mean * one) / 2**_SQUARINGS
    start = jnp.zeros_like(small) + one
    root = jax.lax.scan(lambda sum_, k: (times(small, sum_) * k + one, None), start, 1 / np.arange(8, 0, -1))[0]
    return jnp.exp(-1j * mean) * jax.lax.scan(lambda u, _: (times(u, u), None), root, length=_SQUARINGS)[0]


def build_table(chip: Chip, dt_ns: float, excitations: int = 2) -> Table:
    reach = 1.25 * FLUX_LIMIT_PHI0 * chip.flux_gain * (1 + 2 * jnp.abs(chip.tail_amplitude))
    span = jax.lax.stop_gradient(coupler_ghz(chip, reach * np.linspace(-1, 1, 17)))
    centre, half_width = (span.max() + span.min()) / 2, (span.max() - span.min()) / 2 + _OVERSHOOT_GHZ

    def series(block: Array) -> Array:
        nodes = _propagators(block * dt_ns)
        return jnp.tensordot(_TO_COEFFICIENTS, jnp.stack([nodes.real, nodes.imag], axis=1), 1)

    nodes_ghz = centre + half_width * np.cos(_ANGLES)
    return Table(centre, half_width, [series(block) for block in blocks(chip, nodes_ghz, excitations)])


@jax.custom_jvp
def _chebyshev(x: Array) -> Array:
    """T_k(x) along a new first axis."""
    terms = [jnp.ones_like(x), x]
    while len(terms) < _TERMS:  # T_(m+n) = 2 T_m T_n - T_(m-n): a short chain, which XLA fuses well
        k = len(terms)
        terms.append(2 * terms[k // 2] * terms[k - k // 2] - terms[k % 2])
    return jnp.stack(terms)


@_chebyshev.defjvp
def _chebyshev_tangent(x: tuple[Array], dx: tuple[Array]) -> tuple[Array, Array]:
    terms = _chebyshev(*x)
    return terms, (jnp.asarray(np.polynomial.chebyshev.chebder(np.eye(_TERMS)).T) @ terms[:-1]) * dx[0]


def step_maps(table: Table, frequencies_ghz: Array) -> list[Array]:
    """Each sector's propagator for each step. It is NaN for a flux far past the limit, where the table ends."""
    x = (frequencies_ghz - table.centre_ghz) / table.half_width_ghz
    terms = _chebyshev(jnp.where(jnp.abs(x) < 1.02, x, jnp.nan))
    parts = (jnp.tensordot(terms, coefficients, (0, 0)) for coefficients in table.coefficients)
    return [jax.lax.complex(part[:, 0], part[:, 1]) for part in parts]


@jax.custom_vjp
def evolve(maps: Array, start: Array) -> Array:
    """The columns of `start` after each of the steps. Step maps are symmetric, because H is real."""

    def step(state: Array, one: Array) -> tuple[Array, Array]:
        return (state := times(one, state)), state

    return jax.lax.scan(step, start, maps)[1]


def _evolve_forward(maps: Array, start: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    states = evolve(maps, start)
    return states, (maps, start, states)


def _evolve_adjoint(saved: tuple[Array, Array, Array], pulls: Array) -> tuple[Array, Array]:
    maps, start, states = saved

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        costate = later + now[1]
        return times(now[0], costate), costate

    first, costates = jax.lax.scan(step, jnp.zeros_like(start), (maps, pulls), reverse=True)
    return times(costates, jnp.concatenate([start[None], states[:-1]]).mT), first


evolve.defvjp(_evolve_forward, _evolve_adjoint)
