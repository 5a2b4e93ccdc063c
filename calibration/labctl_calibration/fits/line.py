"""One spectral line."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from labctl_calibration.fits.least_squares import Array, Solution, check_points, fit_curve, linear
from labctl_calibration.fits.projection import project
from labctl_calibration.fits.result import Refused


def _lorentzian(x: Array, centre: float, width: float, height: float, floor: float) -> Array:
    return np.asarray(floor + height / (1 + (2 * (x - centre) / width) ** 2))


def line(frequency: ArrayLike, signal: ArrayLike) -> Solution:
    """One Lorentzian peak or dip: its `centre`, full `width` (of either sign), `height` and `floor`."""
    x, y = np.asarray(frequency, float), project(signal)
    check_points(x, y, 4)
    order = np.argsort(x)
    raised, starts = y[order] - np.median(y), []
    for points in np.unique(np.geomspace(2, len(x) / 2, 5).astype(int)):
        centre = x[order][np.abs(ndimage.uniform_filter1d(raised, points, mode="constant")).argmax()]
        width = points * np.ptp(x) / len(x)
        cost, (height, floor) = linear(y, _lorentzian(x, centre, width, 1, 0), 1.0)
        starts.append((cost, {"centre": centre, "width": width, "height": height, "floor": floor}))
    found = fit_curve(_lorentzian, x, y, min(starts, key=lambda one: one[0])[1], what="line")
    margin = abs(found.best["width"]) / 4
    if not x.min() + margin < found.best["centre"] < x.max() - margin or margin > np.ptp(x) / 4:
        raise Refused("the line is not inside the sweep")
    return found
