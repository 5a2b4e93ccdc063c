"""Quasi-Newton descent on a compiled value and gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

Vector = NDArray[np.float64]


def descend(
    value_and_grad: Callable[[Vector], tuple[Array, Array]], start: Vector, steps: int, bounds: Any = None
) -> tuple[Vector, float]:
    """L-BFGS for at most `steps` gradients. `bounds` is a lowest and a highest value for each entry."""
    from scipy import optimize  # slow to import, and playing a policy does not need it

    def flat(x: Vector) -> tuple[float, ArrayLike]:
        value, gradient = value_and_grad(x.reshape(start.shape))
        return float(value), np.asarray(gradient).ravel()

    options = {"maxfun": steps, "maxiter": steps, "maxcor": 30, "ftol": 1e-13, "gtol": 1e-9}
    box = None if bounds is None else optimize.Bounds(*bounds)
    found = optimize.minimize(flat, start.ravel(), jac=True, method="L-BFGS-B", bounds=box, options=options)
    return found.x.reshape(start.shape), float(found.fun)
