"""Spectroscopy against flux bias: the line at each bias, and the sweet spot of the curve through them."""

import contextlib

import numpy as np
from numpy.typing import ArrayLike

from labctl_calibration.fits.least_squares import Array, Solution, check_points, solve
from labctl_calibration.fits.line import line
from labctl_calibration.fits.projection import project, signal_label
from labctl_calibration.fits.result import Curve, Fit, Image, Refused
from labctl_models.belief import Estimate

_LEAST_LINES, _MOST_LINES, _MOST_PIXELS = 7, 400, 300


def _arch(bias: Array, spot: float, top: float, square: float, fourth: float = 0.0, sixth: float = 0.0) -> Array:
    """A flux curve is even about its sweet spot."""
    away = (bias - spot) ** 2
    return np.asarray(top + away * (square + away * (fourth + away * sixth)))


def _through(bias: Array, centres: Array) -> Solution:
    curvature, slope, _ = parabola = np.polyfit(bias, centres, 2)
    spot = -slope / (2 * curvature)
    found = solve(_arch, bias, centres, {"spot": spot, "top": float(np.polyval(parabola, spot)), "square": curvature})
    for extra in ("fourth", "sixth"):
        if len(bias) >= 2 * len(found.best) + 2:
            richer = solve(_arch, bias, centres, found.best | {extra: 0.0})
            found = richer if richer.improves_on(found) else found
    return found


def _on_the_curve(bias: Array, centres: Array, width: float) -> Array:
    """Which lines belong to one curve, and not to a stray resonance: the parabola that most are near sorts them."""
    picks = np.argsort(np.random.default_rng(0).random((200, len(bias))))[:, :3]
    misses = np.abs([centres - np.polyval(np.polyfit(bias[pick], centres[pick], 2), bias) for pick in picks])
    miss = misses[np.median(misses, 1).argmin()]
    for _ in range(4):
        kept = miss <= max(7 * np.median(miss), width / 2)
        miss = np.abs(centres - _arch(bias, **_through(bias[kept], centres[kept]).best))
    return np.asarray(kept)


def _image(bias: Array, frequency_hz: Array, raised: Array, label: str) -> Image:
    """The mean in each cell of a grid that is no finer than the sweep's."""
    axes, cells = [], []
    for values in (frequency_hz, bias):
        distinct, index = np.unique(values, return_inverse=True)
        merged = -(-len(distinct) // _MOST_PIXELS)
        axes.append(distinct[::merged])
        cells.append(index // merged)
    sums, counts = np.zeros((2, len(axes[0]), len(axes[1])))
    np.add.at(sums, tuple(cells), raised)
    np.add.at(counts, tuple(cells), 1)
    labels = {"title": "Spectroscopy", "x_label": "bias", "y_label": "frequency (Hz)", "z_label": label}
    return Image(**labels, x=axes[1], y=axes[0], z=sums / np.where(counts, counts, np.nan))


def fit_flux(bias: ArrayLike, frequency_hz: ArrayLike, signal: ArrayLike) -> Fit:
    """`sweet_spot`, in the unit of `bias`, and `frequency_hz` there, from one entry for each point of the map.

    The line may be a peak or a dip, may leave the view, and may sit on a background that changes with the bias.
    """
    bias, frequency_hz, points = np.asarray(bias, float), np.asarray(frequency_hz, float), np.asarray(signal)
    check_points(frequency_hz, points.real + points.imag, 4)
    biases, sweep, sizes = np.unique(bias, return_inverse=True, return_counts=True)
    order, edges = np.argsort(sweep, kind="stable"), np.r_[0, np.cumsum(sizes)]
    raised = points - (np.add.reduceat(points[order], edges[:-1]) / sizes)[sweep]
    lines: dict[float, tuple[Estimate, float]] = {}
    for index in range(0, len(biases), -(-len(biases) // _MOST_LINES)):
        rows = order[edges[index] : edges[index + 1]]
        with contextlib.suppress(Refused):
            one = line(frequency_hz[rows], points[rows])
            lines[biases[index]] = one["centre"], abs(one.best["width"])
    if len(lines) < _LEAST_LINES:
        raise Refused(f"a line shows above the noise at {len(lines)} biases, and the fit needs {_LEAST_LINES}")
    at, centres = np.array(list(lines)), np.array([centre.value for centre, _ in lines.values()])
    middle, half = (at[0] + at[-1]) / 2, np.ptp(at) / 2
    kept = _on_the_curve((at - middle) / half, centres, float(np.median([width for _, width in lines.values()])))
    at, centres = at[kept], centres[kept]
    found = _through((at - middle) / half, centres).checked("flux curve")
    spot = found.derived(lambda best: middle + half * best["spot"])
    if not at[0] < spot.value < at[-1] or spot.sigma > half / 4:
        raise Refused(f"the line has no sweet spot between the biases {at[0]:.4g} and {at[-1]:.4g}, where it shows")
    image = _image(bias, frequency_hz, project(raised), f"{signal_label(signal)}, less each bias's mean")
    curve = Curve(title="Line centres", x_label="bias", y_label="frequency (Hz)", x=at, y=centres, fitted=found.fitted)
    notes = [f"The lines at {np.sum(~kept)} biases lie off the curve, and are left out."] * (not kept.all())
    views = image.replace(path=np.c_[at, found.fitted]), curve
    return Fit(values={"sweet_spot": spot, "frequency_hz": found["top"]}, views=views, notes=tuple(notes))
