"""Exponential decays: energy relaxation and echo."""

import numpy as np
from numpy.typing import ArrayLike

from labctl_calibration.fits.least_squares import Array, Solution, check_points, fit_curve, linear
from labctl_calibration.fits.projection import project, signal_label
from labctl_calibration.fits.result import Curve, Fit, Refused


def decay(x: ArrayLike, signal: ArrayLike, *, floor: float | None = None) -> Solution:
    """Fit floor + height · exp(−rate (x − the first x)) to a signal, which is projected if it is complex.

    A known `floor`, such as 0.5 in an echo, lets a short sweep give the rate.
    """
    x, y = np.asarray(x, float), project(signal)
    check_points(x, y, 3 if floor is None else 2)
    since = x - x.min()

    def model(since: Array, rate: float, height: float, floor: float | None = floor) -> Array:
        return np.asarray(np.exp(-rate * since) * height + (floor or 0.0))

    def start(rate: float) -> tuple[float, dict[str, float]]:
        cost, factors = linear(y - (floor or 0.0), np.exp(-rate * since), *[1.0] * (floor is None))
        return cost, dict(zip(("rate", "height", "floor"), (rate, *factors), strict=False))

    rates = np.geomspace(0.1 / since.max(), 1 / since[since > 0].min(), 16)
    found = fit_curve(model, since, y, min(map(start, rates), key=lambda one: one[0])[1], what="decay")
    if found["rate"].value < 3 * found["rate"].sigma:
        if found["rate"].value * since.max() > 5:
            raise Refused("the decay is over within the first points; measure with shorter steps")
        raise Refused("the signal does not level off, so its decay time is open; measure for longer")
    return found


def fit_t1(delay_s: ArrayLike, signal: ArrayLike) -> Fit:
    found = decay(delay_s, signal)
    labels = {"title": "Energy relaxation", "x_label": "delay (s)", "y_label": signal_label(signal)}
    x = np.asarray(delay_s, float)
    curve = Curve(**labels, x=x, y=project(signal), fitted=found.fitted, smooth=found.smooth(x - x.min(), x))
    return Fit(values={"t1_s": found.derived(lambda best: 1 / best["rate"])}, views=(curve,))
