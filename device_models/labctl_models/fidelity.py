"""Target gates, Z rotations and the average gate error, on |q1 q2> = |00>, |01>, |10>, |11>."""

from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

GateName: TypeAlias = Literal["sqrt_iswap", "iswap", "cz"]


def exchange(angle_rad: float) -> NDArray[np.complex128]:
    c, s = np.cos(angle_rad), 1j * np.sin(angle_rad)
    return np.array([[1, 0, 0, 0], [0, c, s, 0], [0, s, c, 0], [0, 0, 0, 1]])


TARGETS: dict[GateName, NDArray[Any]] = {
    "sqrt_iswap": exchange(np.pi / 4),
    "iswap": exchange(np.pi / 2).round(),
    "cz": np.diag([1, 1, 1, -1 + 0j]),
}
_EXCITED = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
_PAIRS = (np.array([0, 1, 1]), np.array([0, 1, 2])), (np.array([3, 2, 2]), np.array([3, 2, 1]))


def z_phases(angles_rad: ArrayLike) -> Array:
    """The diagonal of diag(1, e^ia) on qubit 1 times diag(1, e^ib) on qubit 2."""
    return jnp.exp(1j * (_EXCITED @ jnp.asarray(angles_rad)))


def with_z(matrix: Array, z_rad: ArrayLike) -> Array:
    """Z(after) U Z(before), for `z_rad` = [before, after]."""
    before, after = jnp.asarray(z_rad)
    return z_phases(after)[:, None] * matrix * z_phases(before)


def infidelity(matrix: Array, target: ArrayLike) -> Array:
    """1 - average gate fidelity, leakage included (Pedersen et al., Phys. Lett. A 367, 47)."""
    overlap = jnp.sum(jnp.conj(target) * matrix)
    return 1 - (jnp.sum(matrix.real**2 + matrix.imag**2) + overlap.real**2 + overlap.imag**2) / 20


def leakage(matrix: Array) -> Array:
    return 1 - jnp.sum(jnp.abs(matrix) ** 2) / 4


def best_z(matrix: Array, target: ArrayLike) -> Array:
    """The angles [before, after] with the least error. They carry no gradient, since the error is stationary.

    The overlap is a sum of three pairs a e^(-is) + b e^(is), each with an s of its own. Along a global
    phase g a pair gives at most |b + conj(a) e^(2ig)|, which leaves one angle to search.
    """
    terms = jax.lax.stop_gradient(jnp.conj(target) * matrix)
    a, b = terms[_PAIRS[0]], terms[_PAIRS[1]]
    size, product = jnp.abs(a) ** 2 + jnp.abs(b) ** 2, 2 * a * b

    def overlap(angles: Array) -> Array:
        along = jnp.cos(angles)[:, None] * product.real + jnp.sin(angles)[:, None] * product.imag
        return jnp.sqrt(jnp.abs(size + along)).sum(-1)

    angle, spacing = jnp.zeros(()), 2 * np.pi
    for _ in range(2):
        spacing /= 31
        angle = angle + spacing * (jnp.argmax(overlap(angle + spacing * np.arange(-16, 17))) - 16)
    left, middle, right = overlap(angle + spacing * np.arange(-1, 2))
    angle = angle + spacing / 2 * (right - left) / jnp.maximum(2 * middle - left - right, 1e-14)
    total, direct, crossed = angle / 2 - jnp.angle(b + jnp.conj(a) * jnp.exp(1j * angle))
    before, after = (direct - crossed) / 2, (direct + crossed) / 2
    return jnp.array([[before, -before], [total + after, total - after]])


def free_z_error(matrix: Array, target: ArrayLike) -> Array:
    return infidelity(with_z(matrix, best_z(matrix, target)), target)
