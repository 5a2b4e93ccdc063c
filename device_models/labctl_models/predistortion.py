"""The digital filter that undoes a flux line's gain and slow tail."""

from typing import Self

import numpy as np
import pydantic
from numpy.typing import ArrayLike, NDArray

from labctl_models.chip import FLUX_LIMIT_PHI0, Chip
from labctl_models.records import Record


class Filter(Record):
    """Numerator and denominator as `scipy.signal.lfilter` takes them, at the AWG's sample rate."""

    b: tuple[float, ...] = pydantic.Field((1.0,), min_length=1, max_length=1024)
    a: tuple[float, ...] = pydantic.Field((1.0,), min_length=1, max_length=64)

    @pydantic.model_validator(mode="after")
    def _stable(self) -> Self:
        if self.a[0] == 0 or np.any(np.abs(np.roots(self.a)) >= 1):
            raise ValueError("the filter is unstable: a[0] must not be zero, and the roots of a must be within 1")
        return self

    @property
    def has_memory(self) -> bool:
        return len(self.b) > 1 or len(self.a) > 1

    def apply(self, samples: ArrayLike) -> NDArray[np.float64]:
        """Filter along the last axis."""
        if not self.has_memory:
            return np.asarray(np.asarray(samples, float) * (self.b[0] / self.a[0]))
        from scipy.signal import lfilter  # slow to import, and most lines need no filter

        return np.asarray(lfilter(self.b, self.a, samples))

    def inverse(self) -> "Filter":
        return Filter(b=self.a, a=self.b)

    def headroom(self, flux_phi0: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The lowest and highest that each filtered sample may be, if earlier copies of the waveform leave a tail."""
        earlier = np.concatenate([np.tile(flux_phi0, 48), np.zeros_like(flux_phi0)])
        tail = 1.1 * self.apply(earlier)[-len(flux_phi0) :]
        limit = FLUX_LIMIT_PHI0 - 1e-9
        return -limit - np.minimum(tail, 0), limit - np.maximum(tail, 0)

    def playable(self, flux_phi0: NDArray[np.float64], quiet: int) -> NDArray[np.float64]:
        """The waveform, cut back where the filter would take it past the limit. It ends in `quiet` zeros."""
        for _ in range(4 if self.has_memory else 1):  # cutting it back changes its tail a little
            clipped = np.clip(self.apply(flux_phi0), *self.headroom(flux_phi0))
            flux_phi0 = np.pad(self.inverse().apply(clipped)[:-quiet], (0, quiet))
        return flux_phi0

    @classmethod
    def for_line(cls, chip: Chip) -> "Filter":
        """The filter whose zero cancels the tail's pole, and after which a step settles at its own height."""
        gain = float(chip.flux_gain)
        if not chip.tail_amplitude:
            return cls(b=(1 / gain,))
        zero, pole = np.exp(-1 / (chip.sample_rate_gsps * chip.tail_tau_ns * np.array([1, 1 + chip.tail_amplitude])))
        scale = (1 - pole) / (1 - zero) / gain
        return cls(b=(scale, -scale * zero), a=(1.0, -pole))
