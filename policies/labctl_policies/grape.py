"""GRAPE on the total error, over samples of a belief and of the drift to come.

The variables are the AWG's samples after the predistortion filter, so its limit is a plain box.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from labctl_models.belief import Belief
from labctl_models.chip import Chip
from labctl_models.drift import FLUX_WANDER_PHI0, QUBIT_WANDER_GHZ
from labctl_models.fidelity import TARGETS, GateName, best_z, infidelity, with_z
from labctl_models.gate import QUIET_NS
from labctl_models.predistortion import Filter
from labctl_models.response import Prepared, each, padded_length, prepare, respond
from labctl_policies import carrier
from labctl_policies.descent import Vector, descend, on_all_cores
from labctl_policies.ibis import MIN_DURATION_NS

_RING_NS = 5
"""After the filter, only the line's fast response is left to ring down."""

_SHRINK = 0.9
_FRESH_STARTS = 8


class Pulse(NamedTuple):
    """A whole window before the filter, and its mean total error over some samples."""

    flux_phi0: Vector
    error: float


def _pair_error(pair: Prepared, samples: Array, window: Array, target: Array) -> Array:
    """The mean error on a chip that has drifted either way. Z angles are measured once, so the two share them."""
    found = jax.vmap(lambda prepared: respond(prepared, samples, window))(pair)
    z_rad = best_z(found.matrix.mean(0), target)
    return jnp.mean(jax.vmap(lambda matrix: infidelity(with_z(matrix, z_rad), target))(found.matrix) + found.decoherence)


@jax.jit
def _error_and_gradient(pairs: Prepared, samples: Array, window: Array, target: Array) -> tuple[Array, Array]:
    errors, slopes = each(lambda pair: jax.value_and_grad(_pair_error, 1)(pair, samples, window, target), pairs)
    return errors.mean(), slopes.mean(0)


_prepare_pairs = jax.jit(functools.partial(each, jax.vmap(prepare)))


def drifting_pairs(chips: Chip, hold_hours: float, rng: np.random.Generator) -> Prepared:
    """Each chip, moved one way and the other by the drift that is expected in `hold_hours`."""
    signs = math.sqrt(hold_hours) * rng.choice([-1, 1], (3, len(chips.q1_ghz), 1)) * [1, -1]
    pairs = jax.tree.map(lambda numbers: np.stack([numbers, numbers], -1), chips)
    prepared: Prepared = _prepare_pairs(
        pairs.replace(
            flux_offset_phi0=pairs.flux_offset_phi0 + FLUX_WANDER_PHI0 * signs[0],
            q1_ghz=pairs.q1_ghz + QUBIT_WANDER_GHZ * signs[1],
            q2_ghz=pairs.q2_ghz + QUBIT_WANDER_GHZ * signs[2],
        )
    )
    return prepared


class Grape:
    """Optimises waveforms for one belief, bias and filter."""

    def __init__(
        self,
        belief: Belief,
        bias_phi0: float,
        predistortion: Filter,
        gate: GateName,
        hold_hours: float,
        rng: np.random.Generator,
    ) -> None:
        self.filter, self.target, self.rng = predistortion, TARGETS[gate] + 0j, rng
        self.chip = belief.mean_chip().biased(bias_phi0)
        self.rate = self.chip.sample_rate_gsps
        self.quiet = QUIET_NS * self.rate

        def pairs(points: Vector) -> Prepared:
            return drifting_pairs(belief.prior.chips(points).biased(bias_phi0), hold_hours, rng)

        self.centre = pairs(belief.mean()[None])
        self.samples = [pairs(belief.sample(8, rng)) for _ in range(3)]
        self.held_out = [pairs(belief.sample(8, rng)) for _ in range(4)]

    def _objective(self, window: int, groups: list[Prepared]) -> Callable[[Vector], tuple[float, Vector]]:
        active = window - self.quiet
        length = padded_length(window + min(_RING_NS, self.chip.ring_ns) * self.rate, self.rate)
        # The filter goes on playing after the waveform's last sample, linearly in the samples before.
        after = np.zeros((active, length - active))
        if self.filter.has_memory:
            undone = np.pad(self.filter.inverse().apply(np.eye(active)), [(0, 0), (0, length - active)])
            after = self.filter.apply(undone)[:, active:]

        def objective(played: Vector) -> tuple[float, Vector]:
            samples = np.concatenate([played, played @ after])
            errors, slopes = zip(*(_error_and_gradient(g, samples, window, self.target) for g in groups), strict=True)
            slope = np.mean(slopes, axis=0)
            return float(np.mean(errors)), slope[:active] + after @ slope[active:]

        return objective

    def improve(self, flux_phi0: Vector, groups: list[Prepared], steps: int) -> Pulse:
        start = self.filter.apply(self.filter.playable(flux_phi0, self.quiet))[: -self.quiet]
        bounds = [side[: -self.quiet] for side in self.filter.headroom(flux_phi0)]
        played, error = descend(self._objective(len(flux_phi0), groups), start, steps, bounds, unit=0.01)
        flux_phi0 = np.pad(self.filter.inverse().apply(played), (0, self.quiet))
        return Pulse(self.filter.playable(flux_phi0, self.quiet), error)

    def checked(self, flux_phi0: Vector) -> Pulse:
        """The waveform with its error on samples that nothing was optimised on."""
        played = self.filter.apply(flux_phi0)[: -self.quiet]
        return Pulse(flux_phi0, self._objective(len(flux_phi0), self.held_out)(played)[0])

    def polish(self, flux_phi0: Vector, steps: int = 250) -> Pulse:
        """Optimise over the belief, and with more samples if the first few turn out to be too few."""
        fitted = self.improve(flux_phi0, self.samples[:1], steps)
        if (checked := self.checked(fitted.flux_phi0)).error > 1.1 * fitted.error:
            checked = self.checked(self.improve(fitted.flux_phi0, self.samples, steps // 2).flux_phi0)
        return checked

    def _starts(self, flux_phi0: Vector, duration_ns: int) -> Iterator[Vector]:
        """The waveform squeezed or cut to this duration, and fresh plateaus, since short gates have many optima."""
        old, count = flux_phi0[: -self.quiet], duration_ns * self.rate - self.quiet
        squeezed = np.interp(np.linspace(0, len(old) - 1, count), np.arange(len(old)), old)
        longer = np.pad(old, (0, max(0, count - len(old))))
        yield from (np.pad(active, (0, self.quiet)) for active in (squeezed, longer[:count], longer[-count:]))
        for knobs in carrier.starting_knobs(self.chip, duration_ns, _FRESH_STARTS, self.rng):
            flux = _carrier(knobs, self.chip.q1_ghz - self.chip.q2_ghz, duration_ns, self.rate)[0]
            yield self.chip.flux_gain * np.asarray(flux)  # which the filter divides out again

    def at_duration(self, flux_phi0: Vector, duration_ns: int) -> Pulse:
        """The best of many starts on the belief's mean chip."""
        starts = list(self._starts(flux_phi0, duration_ns))
        for keep, steps in ((len(starts), 120), (3, 400)):
            improve = functools.partial(self.improve, groups=[self.centre], steps=steps)
            pulses = sorted(on_all_cores(improve, starts[:keep]), key=lambda pulse: pulse.error)
            starts = [pulse.flux_phi0 for pulse in pulses]
        return pulses[0]

    def search(self, flux_phi0: Vector, duration_ns: int | None, progress: Callable[[str], None]) -> Pulse:
        """The best waveform of this duration. Without one, shorten the waveform until that has twice not paid."""
        if duration_ns is not None:
            progress(f"Optimising a gate of {duration_ns} ns")
            return self.polish(self.at_duration(flux_phi0, duration_ns).flux_phi0)
        found, misses = [self.improve(flux_phi0, [self.centre], 400)], 0
        duration_ns = len(flux_phi0) // self.rate
        while misses < 2 and duration_ns >= MIN_DURATION_NS:
            progress(f"Optimising a gate of {duration_ns} ns")
            best = min(pulse.error for pulse in found)
            found.append(self.at_duration(found[-1].flux_phi0, duration_ns))
            misses = 0 if found[-1].error < 1.01 * best else misses + 1 + (found[-1].error > 2 * best)
            duration_ns = min(duration_ns - 2, 2 * round(_SHRINK * duration_ns / 2))
        progress("Optimising over the belief")
        finalists = [pulse.flux_phi0 for pulse in sorted(found, key=lambda pulse: pulse.error)[:2]]
        return min(on_all_cores(self.polish, finalists), key=lambda pulse: pulse.error)


_carrier = jax.jit(carrier.waveform, static_argnums=(2, 3))
