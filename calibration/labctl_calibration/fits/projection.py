"""From points in the IQ plane to one real signal."""

import numpy as np
from numpy.typing import ArrayLike

from labctl_calibration.fits.least_squares import Array


def project(signal: ArrayLike) -> Array:
    """Complex points along the axis on which they spread most, about their mean. A real signal stays as it is.

    The shape is kept. The result is the same for any rotation or offset of the plane: its sign makes the first point
    not negative.
    """
    points = np.asarray(signal)
    if not np.iscomplexobj(points) or not points.size:
        return points.real.astype(float)
    points = points - points.flat[0]  # so that equal points give exact zeros
    points = points - points.mean()
    along = (points * np.exp(-0.5j * np.angle(np.sum(points**2)))).real
    return np.asarray(-along if along.flat[0] < 0 else along)


def signal_label(signal: ArrayLike) -> str:
    return "signal along its IQ axis" if np.iscomplexobj(signal) else "signal"
