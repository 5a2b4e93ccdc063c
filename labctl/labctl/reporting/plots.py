"""Draw the views of a fit, or any other panels, side by side. Text from users is never read as a formula."""

import io
import re
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from labctl.inputs import refusing
from labctl.quantities import prefixed
from labctl_calibration.fits.least_squares import Array
from labctl_calibration.fits.result import Curve, Image, Scatter
from labctl_data.errors import BadInput
from labctl_data.files import staged

Panel: TypeAlias = Curve | Image | Scatter | Callable[[Axes], object]
SUFFIXES = (".png", ".svg", ".pdf")
_MOST_POINTS = 2000
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _BELOW, _ABOVE = 5.0, 3.7, 0.95, 0.15, 0.6, 0.4
"""A panel and its margins, in inches. Fixed margins draw several times faster than fitted ones."""

_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.04,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.offset_threshold": 6,
    "axes.prop_cycle": "cycler(color=['#0072b2', '#d55e00', '#009e73', '#cc79a7', '#e69f00', '#56b4e9', '#555555'])",
    "legend.frameon": False,
    "legend.fontsize": 8,
}


class Plot(Figure):
    """A matplotlib figure that shows itself in a notebook, whether or not pyplot is in use."""

    def encoded(self, form: Literal["png", "webp"], dpi: int = 110) -> bytes:
        self.savefig(file := io.BytesIO(), format=form, dpi=dpi, pil_kwargs={"lossless": True, "method": 1})
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encoded("png")

    def write(self, path: Path) -> None:
        if path.suffix.lower() not in SUFFIXES:
            raise BadInput(f"{path}: a plot's suffix must be one of {', '.join(SUFFIXES)}")
        with refusing(path), staged(path) as draft:
            self.savefig(draft, dpi=150)


def _scaled(label: str, values: Array) -> tuple[str, float]:
    """The label with a prefix on its unit that suits these values, and the size of that unit."""
    if not (found := re.fullmatch(r"(.*)\((s|Hz|V)\)", label)):
        return label, 1.0
    unit, size = prefixed(found[2], float(np.nanmax(np.abs(values), initial=0)))
    return f"{found[1]}({unit})", size


def _averaged(values: Array, group: int) -> Array:
    starts = np.arange(0, len(values), group)
    return np.asarray(np.add.reduceat(values, starts) / np.diff(np.r_[starts, len(values)]))


def _curve(axes: Axes, curve: Curve) -> None:
    (x_label, x_size), (y_label, y_size) = _scaled(curve.x_label, curve.x), _scaled(curve.y_label, curve.y)
    order, group = np.argsort(curve.x, kind="stable"), -(-len(curve.x) // _MOST_POINTS) or 1
    x, y = _averaged(curve.x[order] / x_size, group), _averaged(curve.y[order] / y_size, group)
    dots: Any = {"marker": "o", "linestyle": "", "markersize": 3 if len(x) < 300 else 1.5, "markeredgewidth": 0}
    axes.plot(x, y, **dots)
    axes.set(title=curve.title + f" (means of {group:,} points)" * (group > 1), ylabel=textwrap.fill(y_label, 30))
    if curve.fitted is None:
        axes.set_xlabel(x_label)
        return
    fitted = _averaged(curve.fitted[order] / y_size, group)
    line = (x, fitted) if curve.smooth is None or group > 1 else (curve.smooth / [x_size, y_size]).T
    axes.plot(*line, "-" if curve.joined else "_", linewidth=1.2, markersize=8, zorder=1)
    left, bottom, width, height = axes.get_position().bounds
    axes.set_position((left, bottom + 0.3 * height, width, 0.7 * height))
    axes.tick_params(labelbottom=False)
    below = axes.figure.add_axes((left, bottom, width, 0.24 * height), sharex=axes)
    below.axhline(0, color="C1", linewidth=1.2)
    sigma = 1.0 if curve.sigma is None else _averaged(curve.sigma[order] / y_size, group) / np.sqrt(group)
    if curve.sigma is not None and not curve.joined:
        axes.vlines(x, y - sigma, y + sigma, linewidth=0.8)
    below.plot(x, (y - fitted) / sigma, **dots)
    if not curve.joined:
        below.xaxis.set_major_locator(MaxNLocator(integer=True))
    below.set(xlabel=x_label, ylabel="residual" if curve.sigma is None else "residual (σ)")


def _image(axes: Axes, image: Image) -> None:
    (x_label, x_size), (y_label, y_size) = _scaled(image.x_label, image.x), _scaled(image.y_label, image.y)
    mesh = axes.pcolormesh(image.x / x_size, image.y / y_size, image.z, shading="nearest", rasterized=True)
    if image.fitted is not None:  # the data and the fit get the same colours
        mesh.set_clim(np.nanmin([image.z, image.fitted]), np.nanmax([image.z, image.fitted]))
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    if image.path is not None:
        axes.plot(*(image.path / [x_size, y_size]).T, color="C1", linewidth=1.2)
    axes.set(title=image.title, xlabel=x_label, ylabel=y_label)
    left, bottom, width, height = axes.get_position().bounds
    axes.set_position((left, bottom, 0.74 * width, height))
    bar = axes.figure.add_axes((left + 0.76 * width, bottom, 0.03 * width, height))
    axes.figure.colorbar(mesh, bar, label=textwrap.fill(image.z_label, 40))


def _scatter(axes: Axes, scatter: Scatter) -> None:
    label, size = _scaled(f"({scatter.unit})", np.concatenate(scatter.points))
    for level, points in enumerate(scatter.points):
        shown = points[:: -(-len(points) // _MOST_POINTS) or 1] / size
        axes.plot(*shown.T, "o", markersize=2.5, markeredgewidth=0, alpha=0.5, label=f"prepared in {level}")
    axes.plot(*(scatter.centres / size).T, "k+", markersize=9)
    axes.set(title=scatter.title, xlabel=f"I {label}", ylabel=f"Q {label}")
    axes.set_aspect("equal", "datalim")
    axes.legend(markerscale=2, loc="upper left")


def _with_residuals(panel: Panel) -> list[Panel]:
    if not isinstance(panel, Image) or panel.fitted is None:
        return [panel]
    residuals = panel.replace(title=f"{panel.title}: residuals", z=panel.z - panel.fitted, fitted=None, path=None)
    return [panel, panel.replace(title=f"{panel.title}: fit", z=panel.fitted, fitted=panel.z), residuals]


def draw(panels: Sequence[Panel]) -> Plot:
    """A panel is a view, or a function that draws on the axes that it is given."""
    panels = [part for panel in panels for part in _with_residuals(panel)]
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    width, height = columns * _WIDTH, -(-len(panels) // columns) * _HEIGHT
    with mpl.rc_context(_STYLE):
        plot = Plot((width, height))
        for number, panel in enumerate(panels):
            left, bottom = number % columns * _WIDTH + _LEFT, height - (number // columns + 1) * _HEIGHT + _BELOW
            size = (_WIDTH - _LEFT - _RIGHT) / width, (_HEIGHT - _BELOW - _ABOVE) / height
            axes = plot.add_axes((left / width, bottom / height, *size))
            match panel:
                case Curve():
                    _curve(axes, panel)
                case Image():
                    _image(axes, panel)
                case Scatter():
                    _scatter(axes, panel)
                case _:
                    panel(axes)
    return plot
