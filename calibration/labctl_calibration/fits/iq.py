"""Single-shot readout: a round cloud for each level, among which every prepared level's shots are shared."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from labctl_calibration.fits.least_squares import FALSE_ALARM, Array
from labctl_calibration.fits.result import Fit, Refused, Scatter
from labctl_models.belief import Estimate

_LEAST_SHOTS, _MOST_STEPS = 20, 200
_PRIOR_SHOTS = 0.02
"""This share of extra shots is taken to be prepared well, which settles clouds that overlap too much to be unmixed."""


@dataclass(frozen=True)
class _Clouds:
    """`shares` has a row for each prepared level, and a column for each cloud. The last column is for stray shots."""

    centres: Array
    sigma: float
    shares: Array
    axes: int
    stray_density: float

    def memberships(self, level: int, points: Array) -> Array:
        """The chance that each shot belongs to each cloud, with a row for each cloud."""
        offsets = (points - self.centres[:, None]) / self.sigma
        density = np.exp(-(offsets.real**2 + offsets.imag**2) / 2) / (np.sqrt(2 * np.pi) * self.sigma) ** self.axes
        joint = self.shares[level, :, None] * np.vstack([density, np.full(len(points), self.stray_density)])
        return np.asarray(joint / joint.sum(0))

    def improved(self, levels: Sequence[Array]) -> "_Clouds":
        """One step of expectation maximisation."""
        counts, sums, squares = [], np.zeros(len(levels), complex), 0.0
        for level, points in enumerate(levels):
            members = self.memberships(level, points)
            counts.append(members.sum(1))
            sums += members[:-1] @ points.real + 1j * (members[:-1] @ points.imag)
            squares += members[:-1].sum(0) @ np.abs(points) ** 2
        sizes = np.sum(counts, 0)[:-1]
        centres = sums / sizes
        variance = max((squares - sizes @ np.abs(centres) ** 2) / sizes.sum() / self.axes, 1e-12)
        shares = np.array(counts) / np.sum(counts, 1, keepdims=True) + 1e-9
        if np.abs(np.diff(centres)).min() ** 2 < 4 * variance:
            shares = (shares + _PRIOR_SHOTS * np.eye(*shares.shape)) / (1 + _PRIOR_SHOTS)
        return _Clouds(centres, np.sqrt(variance), shares, self.axes, self.stray_density)

    def covariance(self, levels: Sequence[Array]) -> Array:
        """Of each centre's I, each centre's Q and sigma, from the shots' scores, with the shares left free."""
        count = len(levels)
        information = np.zeros((2 * count + 1, 2 * count + 1))
        for level, points in enumerate(levels):
            members = self.memberships(level, points)[:-1]
            offsets = (points - self.centres[:, None]) / self.sigma
            widening = np.sum(members * (np.abs(offsets) ** 2 - self.axes), 0)
            scores = np.vstack([members * offsets.real, members * offsets.imag, widening]) / self.sigma
            relative = members / self.shares[level, :-1, None]
            mixing = np.delete(relative - relative[level], level, 0)
            crossed, bounded = scores @ mixing.T, mixing @ mixing.T + 100 * np.eye(count - 1)  # a share is within 0.1
            information += scores @ scores.T - crossed @ np.linalg.solve(bounded, crossed.T)
        return np.linalg.pinv(information)


def _check(levels: Sequence[Array]) -> None:
    if len(levels) < 2 or min(map(len, levels)) < _LEAST_SHOTS:
        raise Refused(f"the fit needs at least {_LEAST_SHOTS} shots of each of two or more prepared levels")
    for (j, one), (k, other) in itertools.combinations(enumerate(levels), 2):
        gap = other.mean() - one.mean()
        variance = sum(np.var((points * np.conj(gap)).real) / len(points) for points in (one, other))
        if abs(gap) <= 1e-12 * abs(one.mean()) or abs(gap) ** 4 <= -3 * np.log(FALSE_ALARM) * variance:
            raise Refused(f"the shots of levels {j} and {k} do not differ by more than their noise")


def _unmixed(levels: Sequence[Array], axes: int) -> _Clouds:
    """`levels` are in units of their whole spread."""
    centres = np.array([points.mean() for points in levels])
    for _ in range(3):  # towards the densest part, away from shots that are in another level
        distances = [np.abs(points - centre) for points, centre in zip(levels, centres, strict=True)]
        centres = np.array([p[d <= np.quantile(d, 0.75)].mean() for p, d in zip(levels, distances, strict=True)])
    sigma = max(float(np.median(np.concatenate(distances))) / (1.177 if axes == 2 else 0.674), 1e-6)
    shares = 0.02 + np.eye(len(levels), len(levels) + 1)
    clouds = _Clouds(centres, sigma, shares / shares.sum(1, keepdims=True), axes, 8.0**-axes)
    settled = 0.01 / np.sqrt(max(map(len, levels)))
    for _ in range(_MOST_STEPS):
        before, clouds = clouds, clouds.improved(levels)
        if max(np.abs(clouds.centres - before.centres).max(), abs(clouds.sigma - before.sigma)) < settled * sigma:
            break
    return clouds


def _share(hits: int, shots: int) -> Estimate:
    cautious = (hits + 1) / (shots + 2)
    return Estimate(value=hits / shots, sigma=np.sqrt(cautious * (1 - cautious) / shots))


def fit_iq(shots: Sequence[ArrayLike]) -> Fit:
    """`shots` has the points, in V, of each prepared level from 0 up.

    The values are each cloud's centre (`level0_i_v`, `level0_q_v`, ...), their common `sigma_v` along one axis, the
    share of each level's shots that lie nearest its own centre (`level0_fidelity`, ...) and the mean of those,
    `assignment_fidelity`. For two levels, a shot reads 1 if Re[(I + iQ) exp(i `rotation_rad`)] > `threshold_v`.
    """
    levels = [np.asarray(points, complex) for points in shots]
    _check(levels)
    everything, count = np.concatenate(levels), len(levels)
    origin, size = everything.mean(), everything.std()
    scaled = [(points - origin) / size for points in levels]
    on_a_line = abs(np.mean(np.concatenate(scaled) ** 2)) > 1 - 1e-9
    clouds = _unmixed(scaled, 1 if on_a_line else 2)
    centres, sigmas = origin + size * clouds.centres, size * np.sqrt(np.abs(np.diag(clouds.covariance(scaled))))

    values, right = {}, []
    for k, (points, centre) in enumerate(zip(levels, centres, strict=True)):
        right.append(_share(int(np.sum(np.abs(points - centres[:, None]).argmin(0) == k)), len(points)))
        values[f"level{k}_i_v"] = Estimate(value=centre.real, sigma=sigmas[k])
        values[f"level{k}_q_v"] = Estimate(value=centre.imag, sigma=sigmas[count + k])
        values[f"level{k}_fidelity"] = right[-1]
    values["sigma_v"] = Estimate(value=size * clouds.sigma, sigma=sigmas[-1])
    if count == 2:
        gap, middle, blur = centres[1] - centres[0], centres.mean(), np.linalg.norm(sigmas[:4]) / np.sqrt(2)
        turned, turn_sigma = middle * np.conj(gap) / abs(gap), blur / abs(gap)
        values["rotation_rad"] = Estimate(value=-np.angle(gap) % (2 * np.pi), sigma=turn_sigma)
        values["threshold_v"] = Estimate(value=turned.real, sigma=np.hypot(blur / 2, turned.imag * turn_sigma))
    sigma = np.linalg.norm([one.sigma for one in right]) / count
    fidelity = Estimate(value=np.mean([one.value for one in right]), sigma=sigma)
    rows = tuple(np.c_[points.real, points.imag] for points in levels)
    view = Scatter(title="Single shots", points=rows, centres=np.c_[centres.real, centres.imag])
    strays = [
        f"{share:.0%} of the shots of level {k} lie outside all the round clouds, so the centres describe them poorly."
        for k, share in enumerate(clouds.shares[:, -1])
        if share > 0.1
    ]
    return Fit(values={"assignment_fidelity": fidelity} | values, views=(view,), notes=tuple(strays))
