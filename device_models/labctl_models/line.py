"""From AWG samples to the coupler frequency of each time step."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from labctl_models.chip import TAU, Chip
from labctl_models.hamiltonian import coupler_ghz

STEPS_PER_NS = 6
"""The default time resolution. It gives a sharp gate's amplitudes to about 1e-3."""

_BAND_GHZ = 1.8


def steps_per_sample(rate_gsps: float, steps_per_ns: int) -> int:
    return math.ceil(steps_per_ns / rate_gsps)


@functools.cache
def _staircase(steps: int, rate_gsps: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Times within a sample, and the matrix from a curve's values there to the best staircase of `steps` steps.

    Best means with the same spectrum up to the chip's transition frequencies. At six steps a ns that is
    some twenty times more accurate than the value in the middle of each step.
    """
    nodes, weights = np.polynomial.legendre.leggauss(max(steps, 2) + 1)
    omega = np.linspace(1e-3, TAU * _BAND_GHZ / rate_gsps / 2, 40)[:, None]
    stairs = np.diff(np.exp(1j * omega * np.linspace(-1, 1, steps + 1)), axis=1) / (1j * omega)
    curve = np.exp(1j * omega * nodes) * weights
    # The band leaves fine staircases undetermined, so fit only the departure from each step's mean.
    primitive = np.polynomial.legendre.legint(np.linalg.inv(np.polynomial.legendre.legvander(nodes, len(nodes) - 1)))
    means = np.diff(np.polynomial.legendre.legval(np.linspace(-1, 1, steps + 1), primitive)).T * steps / 2
    design, missing = stairs / (omega + 0.02), (curve - stairs @ means) / (omega + 0.02)
    extra = np.linalg.lstsq(np.vstack([design.real, design.imag]), np.vstack([missing.real, missing.imag]), 1e-6)[0]
    return (nodes + 1) / 2 / rate_gsps, means + extra


def step_frequencies(chip: Chip, samples_phi0: Array, rate_gsps: float, steps: int, skip: int = 0) -> Array:
    """The coupler's frequency in each of `steps` steps a sample. The first `skip` samples only charge the line.

    The line's step response is gain (1 + slow exp(-t/tail_tau) + fast exp(-t/filter_tau)).
    """
    times_ns, staircase = _staircase(steps, rate_gsps)
    taus_ns = jnp.stack([jnp.maximum(chip.filter_tau_ns, 1e-6), jnp.asarray(chip.tail_tau_ns)])
    slow = chip.tail_amplitude * taus_ns[1] / jnp.where(taus_ns[1] == taus_ns[0], 1.0, taus_ns[1] - taus_ns[0])
    transients = jnp.stack([-1 - slow, slow])[:, None] * jnp.exp(-times_ns / taus_ns[:, None])
    decay = jnp.exp(-1 / (rate_gsps * taus_ns))

    def settle(left: Array, jump: Array) -> tuple[Array, Array]:
        return (left := left * decay + jump), left

    unsettled = jax.lax.scan(settle, jnp.zeros(2), jnp.diff(samples_phi0, prepend=0.0))[1][skip:]
    flux = samples_phi0[skip:, None] + unsettled[:, :1] * transients[0] + unsettled[:, 1:] * transients[1]
    return (coupler_ghz(chip, chip.flux_gain * flux) @ staircase.T).ravel()
