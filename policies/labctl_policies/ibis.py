"""ibis: an open-loop policy that sees the calibration and its knobs so far, and steps a carrier's knobs."""

import dataclasses
import functools
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array
from numpy.typing import NDArray

from labctl_models.chip import Chip
from labctl_models.drift import Preset
from labctl_models.fidelity import GateName
from labctl_models.records import Record, StoredChip
from labctl_policies import carrier

Weights: TypeAlias = dict[str, Array]
INPUTS = ("dressed_q1_ghz", "dressed_q2_ghz", "coupler_ghz")
MIN_DURATION_NS, MAX_DURATION_NS = 8, 400
_WIDTH = 64
_STEP = 0.05
"""A network output of one moves a knob by this many of its units."""


class Task(Record):
    """What a policy is for. Without a duration, training picks the one with the lowest total error."""

    design: StoredChip
    gate: GateName = "sqrt_iswap"
    duration_ns: int | None = pydantic.Field(None, ge=MIN_DURATION_NS, le=MAX_DURATION_NS)
    drift: Literal["seen", "hidden"] = "hidden"

    @classmethod
    def for_lab(cls, design: Chip, preset: Preset, gate: GateName, duration_ns: int | None) -> "Task":
        """A lab's filter undoes the line's gain and tail, and its bias the offset, so the policy meets neither."""
        plain = design.replace(flux_gain=1.0, tail_amplitude=0.0, flux_offset_phi0=0.0)
        drift: Literal["seen", "hidden"] = "seen" if preset in ("none", "seen") else "hidden"
        return cls(design=plain, gate=gate, duration_ns=duration_ns, drift=drift)


class Coverage(Record):
    """Where a policy was trained, and how it did on chips that it was not trained on."""

    task: Task
    duration_ns: int
    ranges_ghz: dict[str, tuple[float, float]]
    median_free_z_error: float = 1.0
    median_total_error: float = 1.0

    def observe(self, calibration_ghz: NDArray[np.float64]) -> NDArray[np.float64]:
        """Values of `INPUTS`, scaled so that the covered ranges run from -1 to 1."""
        low, high = np.array([self.ranges_ghz[name] for name in INPUTS]).T
        return np.asarray((2 * calibration_ghz - low - high) / (high - low))


def initial_weights(reference: NDArray[np.float64], rng: np.random.Generator) -> Weights:
    """A network that starts by following `reference`: knobs for each decision, affine in the observation."""
    shapes = {"w1": (9, _WIDTH), "w2": (_WIDTH, _WIDTH)}
    weights = {name: rng.normal(size=shape) / np.sqrt(shape[0]) for name, shape in shapes.items()}
    weights |= {"b1": rng.normal(size=(len(reference), _WIDTH)), "b2": np.zeros(_WIDTH), "w3": np.zeros((_WIDTH, 3))}
    return {name: jnp.asarray(array) for name, array in (weights | {"reference": reference}).items()}


def follow(reference: Array, observation: Array) -> Array:
    return reference[..., 0] + reference[..., 1:] @ observation


def roll_out(weights: Weights, observation: Array) -> Array:
    """The knobs after each decision. The first layer's bias tells the network which decision it is making."""

    def decide(knobs: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        planned_step, bias = now
        hidden = jax.nn.gelu(jnp.concatenate([observation, observation**2, knobs / 5]) @ weights["w1"] + bias)
        hidden = jax.nn.gelu(hidden @ weights["w2"] + weights["b2"])
        return (knobs := knobs + planned_step + _STEP * hidden @ weights["w3"]), knobs

    planned_steps = jnp.diff(follow(weights["reference"], observation), axis=0, prepend=0.0)
    return jax.lax.scan(decide, jnp.zeros(3), (planned_steps, weights["b1"]))[1]


@functools.partial(jax.jit, static_argnums=(3, 4))
def _flux(weights: Weights, observation: Array, detuning_ghz: Array, duration_ns: int, rate_gsps: int) -> Array:
    return carrier.waveform(roll_out(weights, observation), detuning_ghz, duration_ns, rate_gsps)[0]


@dataclasses.dataclass(frozen=True)
class Ibis:
    coverage: Coverage
    weights: Weights

    def uncovered(self, calibration_ghz: NDArray[np.float64]) -> list[str]:
        """The inputs that lie outside the ranges of the training."""
        return [name for name, x in zip(INPUTS, self.coverage.observe(calibration_ghz), strict=True) if abs(x) > 1]

    def flux(self, calibration_ghz: NDArray[np.float64]) -> NDArray[np.float64]:
        """The waveform for these values of `INPUTS`."""
        observation, detuning = self.coverage.observe(calibration_ghz), calibration_ghz[0] - calibration_ghz[1]
        rate = self.coverage.task.design.sample_rate_gsps
        return np.asarray(_flux(self.weights, observation, detuning, self.coverage.duration_ns, rate))
