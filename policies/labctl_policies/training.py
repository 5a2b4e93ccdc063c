"""Train ibis by gradients through the simulator.

Many starts are optimised on the design chip. The best grow into knobs that are affine in the calibration,
on drifted chips. The network starts from the best of those.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from labctl_models.drift import Drift
from labctl_models.fidelity import TARGETS, free_z_error
from labctl_models.forward import repeated
from labctl_models.response import Prepared, each, prepare, respond_alone
from labctl_models.scoring import batch_frequencies
from labctl_policies import carrier
from labctl_policies.descent import Vector, descend, on_all_cores
from labctl_policies.ibis import Coverage, Ibis, Task, Weights, follow, initial_weights, roll_out
from labctl_policies.population import Population, calibrated, input_ranges, training_population

Progress = Callable[[str, float], None]
"""Takes the stage's name and the share of it that is done."""

DURATIONS_NS = (12, 16, 20, 24, 28, 32, 36, 40, 44, 50, 56, 64, 72, 80, 90, 100, 120, 140, 170, 200, 250, 300)
_CLIP_PENALTY = 3.0
_POOL, _BATCH, _JUDGED = 1024, 16, 256


class _Cases(NamedTuple):
    """Chips, with what the policy sees of each."""

    prepared: Prepared
    observation: Array
    detuning_ghz: Array

    def take(self, rows: slice | Array) -> "_Cases":
        taken: _Cases = jax.tree.map(lambda array: array[rows], self)
        return taken


def _cases(population: Population, coverage: Coverage) -> _Cases:
    seen = population.calibrations_ghz
    prepared = _prepare_all(population.chips)
    return _Cases(prepared, jnp.asarray(coverage.observe(seen)), jnp.asarray(seen[:, 0] - seen[:, 1]))


_prepare_all = jax.jit(functools.partial(each, prepare))


def _errors(prepared: Prepared, flux_phi0: Array, target: Array) -> tuple[Array, Array]:
    """The total error with the best Z angles, and its coherent part."""
    found = respond_alone(prepared, flux_phi0)
    coherent = free_z_error(found.matrix, target)
    return coherent + found.decoherence, coherent


def _loss_and_gradient(
    policy: Callable[[Any, Array], Array], parameters: Any, cases: _Cases, target: Array, duration_ns: int
) -> tuple[Array, Any]:
    """The mean total error, with a penalty on clipping."""

    def play(parameters: Any) -> tuple[Array, Array]:
        knobs = jax.vmap(policy, (None, 0))(parameters, cases.observation)
        rate = cases.prepared.chip.sample_rate_gsps
        return jax.vmap(lambda k, d: carrier.waveform(k, d, duration_ns, rate))(knobs, cases.detuning_ghz)

    (flux, clipped), pull_back = jax.vjp(play, parameters)
    # One chip's gradient is finished before the next begins, so its steps never leave the cache.
    one = jax.value_and_grad(lambda prepared, flux: _errors(prepared, flux, target)[0], argnums=1)
    totals, slopes = each(lambda case: one(*case), (cases.prepared, flux))
    (gradient,) = pull_back((slopes / len(totals), jnp.full_like(clipped, _CLIP_PENALTY / len(totals))))
    return jnp.mean(totals + _CLIP_PENALTY * clipped), gradient


_affine_gradient = jax.jit(functools.partial(_loss_and_gradient, follow), static_argnums=3)


@functools.partial(jax.jit, static_argnums=3)
def _judge(weights: Weights, cases: _Cases, target: Array, duration_ns: int) -> tuple[Array, Array]:
    def one(case: _Cases) -> tuple[Array, Array]:
        knobs, rate = roll_out(weights, case.observation), case.prepared.chip.sample_rate_gsps
        return _errors(case.prepared, carrier.waveform(knobs, case.detuning_ghz, duration_ns, rate)[0], target)

    return each(one, cases)


def judge(policy: Ibis, population: Population) -> tuple[Vector, Vector]:
    """Each chip's total error with the best Z angles, and its coherent part."""
    target, duration_ns = jnp.asarray(TARGETS[policy.coverage.task.gate] + 0j), policy.coverage.duration_ns
    starts = range(0, len(population.calibrations_ghz), _JUDGED)  # in blocks, which keeps the memory flat
    blocks = (jax.tree.map(operator.itemgetter(slice(k, k + _JUDGED)), population) for k in starts)
    found = [_judge(policy.weights, _cases(block, policy.coverage), target, duration_ns) for block in blocks]
    total, free_z = np.concatenate(found, axis=1)
    return total, free_z


class _Training:
    def __init__(self, task: Task, effort: float, seed: int, progress: Progress) -> None:
        self.task, self.effort, self.rng, self.progress = task, effort, np.random.default_rng(seed), progress
        self.target = jnp.asarray(TARGETS[task.gate] + 0j)
        self.coverage = Coverage(task=task, duration_ns=task.duration_ns or 0, ranges_ghz=input_ranges(task))
        self.pool = _cases(training_population(task, _POOL, self.rng), self.coverage)
        design = repeated(task.design)
        self.design = _cases(Population(design, np.stack(batch_frequencies(design, 0.0)[:3], -1)), self.coverage)

    def _improve(self, reference: Vector, cases: _Cases, duration_ns: int, steps: int) -> tuple[Vector, float]:
        return descend(lambda x: _affine_gradient(x, cases, self.target, duration_ns), reference, steps)

    def search(self, duration_ns: int) -> tuple[Vector, float]:
        """The best affine knobs that a tournament of starts finds, and their loss."""
        knobs = carrier.starting_knobs(self.task.design, duration_ns, max(2, round(16 * self.effort)), self.rng)
        entrants = [(np.pad(start[..., None], [(0, 0), (0, 0), (0, 3)]), 0.0) for start in knobs]
        rounds = [(self.design, 150, 1), (self.pool.take(slice(16)), 60, 2), (self.pool.take(slice(32)), 200, 4)]
        for number, (cases, steps, thinning) in enumerate(rounds):
            playing, entrants = entrants[: max(1, len(entrants) // thinning)], []
            improve = functools.partial(self._improve, cases=cases, duration_ns=duration_ns, steps=steps)
            for improved in on_all_cores(improve, [start for start, _ in playing]):
                entrants.append(improved)
                self.progress(f"Searching pulses of {duration_ns} ns", (number + len(entrants) / len(playing)) / 3)
            entrants.sort(key=lambda entrant: entrant[1])
        return entrants[0]

    def search_durations(self) -> tuple[int, Vector]:
        """Walk along the durations from a typical one, each way until two in a row do no better."""
        first = int(np.abs(np.array(DURATIONS_NS) - carrier.typical_duration_ns(self.task.design)).argmin())
        found: dict[int, tuple[Vector, float]] = {}
        for ladder in (DURATIONS_NS[first:], DURATIONS_NS[:first][::-1]):
            misses = 0
            for duration_ns in ladder:
                best = min((loss for _, loss in found.values()), default=np.inf)
                found[duration_ns] = self.search(duration_ns)
                misses = misses + 1 if found[duration_ns][1] > best else 0
                if misses == 2 or found[duration_ns][1] > 2 * best:
                    break
        duration_ns = min(found, key=lambda duration: found[duration][1])
        return duration_ns, found[duration_ns][0]

    def fit_network(self, reference: Vector, duration_ns: int) -> Ibis:
        import optax  # slow to import

        self.progress("Fitting the knobs to the drift", 0.0)
        reference, _ = self._improve(reference, self.pool.take(slice(128)), duration_ns, round(300 * self.effort))
        rounds, steps = max(1, round(20 * self.effort)), 100
        adam = optax.adam(optax.warmup_cosine_decay_schedule(0.0, 2e-3, steps // 2, rounds * steps, 1e-5), b2=0.99)

        @jax.jit
        def run(state: Any, pool: _Cases, picks: Array) -> Any:
            def step(state: Any, rows: Array) -> tuple[Any, None]:
                _, gradient = _loss_and_gradient(roll_out, state[0], pool.take(rows), self.target, duration_ns)
                change, moments = adam.update(gradient, state[1])
                return (optax.apply_updates(state[0], change), moments), None

            return jax.lax.scan(step, state, picks)[0]

        start = initial_weights(reference, self.rng)
        state = start, adam.init(start)
        for done in range(rounds):
            state = jax.block_until_ready(run(state, self.pool, self.rng.integers(_POOL, size=(steps, _BATCH))))
            self.progress("Training the network", (done + 1) / rounds)
        coverage, check = self.coverage.replace(duration_ns=duration_ns), self.fresh_chips()
        return min((Ibis(coverage, weights) for weights in (start, state[0])), key=lambda p: judge(p, check)[0].mean())

    def fresh_chips(self) -> Population:
        drift = Drift(design=self.task.design, preset=self.task.drift)
        return calibrated(drift.chips(drift.draw(_JUDGED, self.rng)), self.rng)


def train(task: Task, effort: float = 1.0, seed: int = 0, progress: Progress = lambda *_: None) -> Ibis:
    """`effort` scales the number of starts and of steps, and so the time."""
    training = _Training(task, effort, seed, progress)
    if task.duration_ns is None:
        duration_ns, reference = training.search_durations()
    else:
        duration_ns, reference = task.duration_ns, training.search(task.duration_ns)[0]
    policy = training.fit_network(reference, duration_ns)
    total, free_z = np.median(judge(policy, training.fresh_chips()), axis=1)
    return Ibis(policy.coverage.replace(median_free_z_error=free_z, median_total_error=total), policy.weights)
