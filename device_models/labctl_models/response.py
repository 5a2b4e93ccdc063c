"""What a flux waveform does to a chip: its gate matrix and its decoherence error, both differentiable."""

import contextlib
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag
from jax.typing import ArrayLike

from labctl_models.batching import in_turn
from labctl_models.chip import MODES, Chip
from labctl_models.fidelity import TARGETS, GateName, free_z_error
from labctl_models.hamiltonian import computational, lowering, sector, times
from labctl_models.kernel import Table, evolve, tabulate
from labctl_models.line import STEPS_PER_NS, step_frequencies, steps_per_sample


class Prepared(NamedTuple):
    """All that can be computed for a chip before the waveform is known."""

    chip: Chip
    table: Table
    energies: list[Array]
    vectors: list[Array]


@functools.partial(jax.jit, static_argnames=("rate_gsps", "steps_per_ns", "bare"))
def prepare(chip: Chip, rate_gsps: float = 0, steps_per_ns: int = STEPS_PER_NS, bare: bool = False) -> Prepared:
    """`rate_gsps` defaults to the model's own. With `bare`, gates are between bare states instead of dressed ones."""
    chip, rate_gsps = jax.tree.map(lambda number: jnp.asarray(number, float), chip), rate_gsps or chip.sample_rate_gsps
    table, spectra = tabulate(chip, 1 / (rate_gsps * steps_per_sample(rate_gsps, steps_per_ns)))
    energies, vectors = [], []
    for excitations, spectrum in enumerate(spectra, 1):
        columns = computational(chip.levels, excitations)
        energies.append(spectrum.energies[columns])
        vectors.append((jnp.eye(len(spectrum.energies)) if bare else spectrum.vectors)[:, columns] + 0j)
    return Prepared(chip, table, energies, vectors)


def decay_rates(chip: Chip) -> tuple[Array, Array]:
    """Each mode's rates per ns: of energy loss, and of the jump operator n that dephases it."""
    t1, t2 = (1e3 * jnp.array([getattr(chip, f"{time}_{mode}_us") for mode in MODES]) for time in ("t1", "t2"))
    return 1 / t1, 2 / t2 - 1 / t1


def _error_rate(chip: Chip, one: Array, two: Array) -> Array:
    """The average gate error per ns from decoherence, to first order, at each of the moments given."""
    states = [sector(chip.levels, n) for n in range(3)]
    n1, n2 = (np.array(states[n], float).T for n in (1, 2))
    filled1, filled2 = (jnp.sum(z.real**2 + z.imag**2, axis=-1) for z in (one, two))
    mean1, mean2 = n1 @ filled1.T, n2 @ filled2.T
    # With one excitation, n and a each pick one row of `one`, and that row's power is mean1.
    lowered = times(one.conj().mT, times(jnp.asarray(lowering(states[1], states[2]))[:, None], two))
    loss = (mean1 + mean2) / 4 - (mean1 + jnp.sum(lowered.real**2 + lowered.imag**2, axis=(-2, -1))) / 20
    dephasing = (mean1 + n2**2 @ filled2.T) / 4 - ((mean1 + mean2) ** 2 + mean1**2 + mean2**2) / 20
    loss_rate, dephasing_rate = decay_rates(chip)
    return jnp.asarray(loss_rate @ loss + dephasing_rate @ dephasing)


class Response(NamedTuple):
    """`matrix` is the 4×4 gate over the window, in the laboratory frame. `escaped` are the leaked amplitudes."""

    matrix: Array
    decoherence: Array
    escaped: Array


def respond(
    prepared: Prepared,
    samples_phi0: Array,
    window: int | Array,
    skip: int = 0,
    rate_gsps: float = 0,
    steps_per_ns: int = STEPS_PER_NS,
) -> Response:
    """The gate that the `window` samples after the first `skip` make. Rate and steps are as in `prepare`.

    Samples after the window let the line ring down. They are simulated, and only their idle evolution is taken out.
    """
    chip = prepared.chip
    rate_gsps = rate_gsps or chip.sample_rate_gsps
    steps = steps_per_sample(rate_gsps, steps_per_ns)
    paths = evolve(prepared.table, step_frequencies(chip, samples_phi0, rate_gsps, steps, skip), prepared.vectors)
    extra_ns = (len(samples_phi0) - skip - window) / rate_gsps
    parts, escaped = [], []
    for energies, vectors, path in zip(prepared.energies, prepared.vectors, paths, strict=True):
        kept = times(vectors.T, path[-1])
        parts.append(jnp.exp(1j * energies * extra_ns)[:, None] * kept)
        escaped.append((path[-1] - times(vectors, kept)).ravel())
    rates = _error_rate(chip, *(path[(steps - 1) // 2 :: steps] for path in paths))
    decoherence = jnp.sum(rates * (np.arange(len(rates)) < window)) / rate_gsps
    return Response(block_diag(jnp.ones((1, 1)), *parts), decoherence, jnp.concatenate(escaped))


def padded_length(samples: int, rate_gsps: float) -> int:
    """The next whole 8 ns, so that gates of similar length share compiled code."""
    block = math.ceil(8 * rate_gsps)
    return block * math.ceil(samples / block)


def respond_alone(prepared: Prepared, flux_phi0: Array) -> Response:
    """The response to one waveform, at the model's sample rate, on a quiet line."""
    quiet = prepared.chip.ring_ns * prepared.chip.sample_rate_gsps
    return respond(prepared, jnp.pad(flux_phi0, (0, quiet)), len(flux_phi0))


def gate_error(chip: Chip, flux_phi0: ArrayLike, gate: GateName = "sqrt_iswap") -> Array:
    """The error of a waveform with the best Z rotations: 1 - average gate fidelity, leakage included.

    `flux_phi0` is sampled at the model's rate (1 GS/s but for `rwa`). Works under `jit`, `grad` and `vmap`.
    """
    fixed = not any(isinstance(number, jax.core.Tracer) for number in jax.tree.leaves(chip))
    with jax.core.eval_context() if fixed else contextlib.nullcontext():  # under jit, a fixed table is built once
        prepared = prepare(chip)
    return jnp.asarray(_gate_error(prepared, jnp.asarray(flux_phi0, float), TARGETS[gate]))


def _free_z_error(prepared: Prepared, flux_phi0: Array, target: ArrayLike) -> Array:
    return free_z_error(respond_alone(prepared, flux_phi0).matrix, target)


@jax.custom_vjp
def _whole_error(prepared: Prepared, flux_phi0: Array, target: ArrayLike) -> Array:
    return in_turn(_free_z_error)(prepared, flux_phi0, target)


# The gradient is found with the value, so that a batch never holds all its waveforms' states at once.
_whole_error.defvjp(
    in_turn(jax.value_and_grad(_free_z_error, (0, 1))),
    lambda slopes, pull: (*jax.tree.map(lambda slope: pull * slope, slopes), None),
)
_gate_error = jax.jit(_whole_error)
