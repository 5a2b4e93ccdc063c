"""A simulated chip behind the `Device` protocol."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pydantic

from labctl_data.errors import JobFailed
from labctl_drivers.device import Limits, Shots
from labctl_models.bench import OUTCOMES, Bench
from labctl_models.chip import Chip
from labctl_models.forward import Resolution, level_chances, repeated
from labctl_models.predistortion import Filter
from labctl_models.program import Program
from labctl_models.records import Record

_RESOLUTION = Resolution(steps_per_ns=8, stretch_ns=1)
"""Finer than the routines' own model, so that they get no help from sharing its errors."""


class Simulation(Record):
    """A simulator's true values other than the chip's, its clock and its place in its random stream.

    The flux line's reflection is something that the routines' model lacks, for testing how they cope.
    """

    seed: int = pydantic.Field(ge=0)
    batches: int = pydantic.Field(0, ge=0)
    clock_s: float = 0.0
    bench: Bench = Bench()
    reflection_amplitude: float = pydantic.Field(0.0, ge=-0.1, le=0.1)
    reflection_delay_ns: int = pydantic.Field(5, ge=1, le=50)

    def reflected(self, before: Filter, rate_gsps: int) -> Filter:
        """A filter followed by the reflection."""
        echo = np.r_[1.0, np.zeros(self.reflection_delay_ns * rate_gsps - 1), self.reflection_amplitude]
        return before.replace(b=tuple(np.convolve(before.b, echo))) if self.reflection_amplitude else before


class SimulatedDevice:
    """`keep` is called with the simulation after each change, so that a later run can go on from it."""

    def __init__(self, chip: Chip, simulation: Simulation, keep: Callable[[Simulation], None] = lambda _: None) -> None:
        self._chip, self._simulation, self._keep = repeated(chip), simulation, keep
        self.limits = Limits(sample_rate_gsps=chip.sample_rate_gsps)

    def run(self, programs: Sequence[Program]) -> list[Shots]:
        self.limits.check(programs)
        now = self._simulation
        rng = np.random.default_rng([now.seed, now.batches])
        arriving = [p.replace(predistortion=now.reflected(p.predistortion, p.sample_rate_gsps)) for p in programs]
        results = []
        for program, found in zip(programs, level_chances(self._chip, arriving, now.bench, _RESOLUTION), strict=True):
            chances = np.maximum(np.asarray(found)[0], 0)
            if not np.isfinite(chances).all():
                raise JobFailed("the simulated chip's flux curve is too steep for this pulse to be simulated")
            levels = np.divmod(rng.choice(OUTCOMES, program.shots, p=chances / chances.sum()), 3)
            qubits = zip(now.bench.clouds, levels, strict=True)
            results.append(np.stack([clouds.draw(level, program.readout, rng) for clouds, level in qubits], axis=1))
        self._simulation = now.replace(batches=now.batches + 1)
        self.wait(self.limits.duration_s(sum(program.shots for program in programs)))
        return results

    def now(self) -> float:
        return self._simulation.clock_s

    def wait(self, seconds: float) -> None:
        self._simulation = self._simulation.replace(clock_s=self.now() + max(seconds, 0.0))
        self._keep(self._simulation)

    def snapshot(self) -> dict[str, Any]:
        return {"device": f"simulated {self._chip.model}", "limits": self.limits.model_dump()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """A simulator has no outputs to turn off."""
