"""Refine a gate in a few knobs from measurements alone, for when the chip's model cannot be trusted."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from labctl_calibration.inference.likelihood import Floats
from labctl_calibration.learning import Context
from labctl_calibration.sequencing import Local, Operation, compile_circuit, rotation, z_rotations
from labctl_calibration.state import LabState, StoredGate
from labctl_calibration.verify import verify
from labctl_models.chip import TAU
from labctl_models.fidelity import GateName
from labctl_models.gate import QUIET_NS, Gate

Method: TypeAlias = Literal["spsa", "cma"]
Cost: TypeAlias = Callable[[Sequence[Floats]], Floats]
"""Measures a batch of knob settings."""

KNOBS = 7
_CANDIDATES = 8
_SHOTS = 40
"""For each circuit of each candidate."""

_VERIFY_SHOTS = 30_000
_REPEATS = 8
"""So many of any of the gates, with any of the layers between them, make the identity."""


def turned(gate: Gate, knobs: Floats) -> Gate:
    """The gate with its height, its carrier's two quadratures, its tilt and its three Z angles changed.

    One unit of any knob costs a perfect gate an error of the order of 3e-4.
    """
    quiet = round(QUIET_NS * gate.sample_rate_gsps)
    flux = np.array(gate.flux_phi0)
    times_ns = (np.arange(len(flux)) - (len(flux) - quiet - 1) / 2) / gate.sample_rate_gsps
    carrier = TAU * (gate.frame_ghz[0] - gate.frame_ghz[1]) * times_ns
    shapes = [0.2 * np.ones_like(flux), np.cos(carrier), np.sin(carrier), 2 * times_ns / gate.duration_ns]
    flux = flux * (1 + 0.008 * knobs[:4] @ shapes)
    total, direct, crossed = 0.03 * knobs[4:]
    return gate.replace(
        flux_phi0=tuple(gate.predistortion.playable(flux, quiet)),
        z_before_rad=tuple(gate.z_before_rad + (direct - crossed) / 2 * np.array([1, -1])),
        z_after_rad=tuple(gate.z_after_rad + total + (direct + crossed) / 2 * np.array([1, -1])),
    )


def _circuits(name: GateName) -> list[list[Operation]]:
    """Each should return to 00. Repeats make a coherent error grow as their square, and each layer picks some."""
    none, z = z_rotations(np.array([0, np.pi]))
    x, y, half_x, half_y = (rotation(angle, phase) for angle in (np.pi, np.pi / 2) for phase in (0, np.pi / 2))
    return [
        [start, *[name, layer] * _REPEATS, Local(*(u.conj().T for u in start))]
        for layer in (Local(none, none), Local(z, none), Local(x, x), Local(x, y))
        for start in (Local(x, none), Local(half_x, half_y), Local(half_y, x))
    ]


def _misses(context: Context, state: LabState, gates: Sequence[Gate]) -> Floats:
    """For each gate, the share of shots that did not return to 00."""
    circuits = _circuits(gates[0].gate)
    programs = [compile_circuit(state, {g.gate: g}, one, _SHOTS, whole_layers=True) for g in gates for one in circuits]
    return np.asarray(1 - context.count(state, programs)[:, 0].reshape(len(gates), -1).mean(1) / _SHOTS)


def _spsa(cost: Cost, batches: int, rng: np.random.Generator) -> Floats:
    """Adam on gradients from simultaneous perturbations, with the mean of the later steps as the result."""
    import optax  # slow to import

    adam = optax.adam(optax.linear_schedule(0.5, 0.1, batches), b1=0.5)
    path = [np.zeros(KNOBS)]
    moments = adam.init(path[0])
    for _ in range(batches):
        signs = rng.choice([-1.0, 1.0], (_CANDIDATES // 2, KNOBS))
        up, down = cost([*(path[-1] + signs), *(path[-1] - signs)]).reshape(2, -1)
        step, moments = adam.update((up - down) @ signs / _CANDIDATES, moments)
        path.append(path[-1] + np.asarray(step))
    return np.asarray(np.mean(path[-batches // 3 :], axis=0))


def _cma(cost: Cost, batches: int, rng: np.random.Generator) -> Floats:
    import cma  # slow to import

    options = {"popsize": _CANDIDATES, "verbose": -9, "seed": np.nan, "randn": lambda *shape: rng.normal(size=shape)}
    strategy, means = cma.CMAEvolutionStrategy(np.zeros(KNOBS), 1.2, options), []
    for _ in range(batches):
        candidates = strategy.ask()
        strategy.tell(candidates, cost(candidates).tolist())
        means.append(strategy.mean.copy())
    return np.asarray(np.mean(means[-batches // 3 :], axis=0))


def refine(context: Context, state: LabState, name: GateName, method: Method, batches: int) -> LabState:
    """Both gates are benchmarked, and the new one replaces the old only if it is clearly better."""
    context.say(f"Turning the gate's knobs with {method.upper()}")
    old = state.gate(name)

    def cost(settings: Sequence[Floats]) -> Floats:
        return _misses(context, state, [turned(old.gate, knobs) for knobs in settings])

    gate = turned(old.gate, (_spsa if method == "spsa" else _cma)(cost, batches, context.rng))
    # The cost has errors of the single-qubit layers in it too, which the knobs can learn to cancel. Benchmarks do not.
    before, after = (verify(context, state, one, _VERIFY_SHOTS) for one in (old.gate, gate))
    if after.error.high >= before.error.value:
        return state.with_gate(old.replace(predicted_error=before.error.value, measured=before))
    return state.with_gate(StoredGate(gate=gate, made_by=method, predicted_error=after.error.value, measured=after))
