"""Where to start looking for an oscillation, and what its sampling leaves open."""

import numpy as np
from scipy import fft

from labctl_calibration.fits.least_squares import Array

_MOST_BINS = 2**22


def sampling(x: Array) -> tuple[float, bool]:
    """The usual step between points, and whether all of them keep to it so well that a frequency has aliases."""
    steps = np.diff(np.unique(x))
    steps = steps[steps > 1e-9 * steps.mean()]
    step = float(steps[steps < 1.5 * np.quantile(steps, 0.25)].mean())
    return step, bool(np.cos(2 * np.pi * steps / step).mean() > 0.8)


def strongest(x: Array, y: Array, rate: float = 0.0) -> float:
    """The frequency of the strongest tone that decays at `rate`, as it is sampled. It has a sign if `y` is complex."""
    step, since = sampling(x)[0], x - x.min()
    span = min(since.max(), 6 / rate) if rate else since.max()
    width = max(step / 4 if len(x) < 10_000 else step, span / _MOST_BINS)
    near = since <= span
    bins, weighted = np.rint(since[near] / width).astype(int), ((y - y.mean()) * np.exp(-rate * since))[near]
    gridded = np.bincount(bins, weighted.real) + 1j * np.bincount(bins, weighted.imag)
    size = fft.next_fast_len(max(min(8 * len(gridded), _MOST_BINS), len(gridded)))
    frequencies, power = fft.fftfreq(size, width), np.abs(fft.fft(gridded, size))
    best = float(frequencies[np.argmax(power * (np.abs(frequencies) <= 0.5 / step))])
    return best if np.iscomplexobj(y) else abs(best)


def aliases(frequency: float, step: float, signed: bool, near: float = 0.0, count: int = 5) -> list[float]:
    """The `count` frequencies closest to `near` that look like this one at this step, the closest first."""
    shifts = (np.arange(-count, count + 1) + round(near * step)) / step
    found = frequency + shifts if signed else np.unique(np.abs(np.r_[shifts + frequency, shifts - frequency]).round(6))
    return sorted(found.tolist(), key=lambda one: abs(one - near))[:count]
