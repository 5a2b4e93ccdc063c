"""Quasi-Newton descent on a compiled value and gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]


def descend(
    value_and_grad: Callable[[Vector], tuple[Any, Any]], start: Vector, steps: int, bounds: Any = None, unit: float = 1
) -> tuple[Vector, float]:
    """L-BFGS for at most `steps` gradients. `bounds` are lowest and highest values, and `unit` is the first step."""
    from scipy import optimize  # slow to import, and playing a policy does not need it

    def flat(x: Vector) -> tuple[float, Vector]:
        value, gradient = value_and_grad(unit * x.reshape(start.shape))
        return float(value), unit * np.asarray(gradient).ravel()

    options = {"maxfun": steps, "maxiter": steps, "maxcor": 30, "ftol": 1e-13, "gtol": 1e-9}
    box = None if bounds is None else optimize.Bounds(*np.divide(bounds, unit))
    found = optimize.minimize(flat, start.ravel() / unit, jac=True, method="L-BFGS-B", bounds=box, options=options)
    return unit * found.x.reshape(start.shape), float(found.fun)
