"""What a fit returns: its values, and the curves that let a reader judge them."""

from labctl_data.errors import JobFailed
from labctl_models.belief import Estimate
from labctl_models.records import Floats, Record


class Refused(JobFailed):
    """The data do not show what the fit looks for, or contradict its model."""


class Curve(Record):
    """Measured points, and the model at the same places. Labels carry their units.

    `smooth` has rows of x and the model between the points too, and `sigma` is each point's noise. The points are not
    `joined` if x only numbers them.
    """

    title: str
    x_label: str
    y_label: str
    x: Floats
    y: Floats
    fitted: Floats | None = None
    smooth: Floats | None = None
    sigma: Floats | None = None
    joined: bool = True


class Image(Record):
    """A measured map. `z` has a row for each `y`, and a column for each `x`. `path` has rows of x and y on it."""

    title: str
    x_label: str
    y_label: str
    z_label: str
    x: Floats
    y: Floats
    z: Floats
    fitted: Floats | None = None
    path: Floats | None = None


class Scatter(Record):
    """Single shots in the IQ plane, as rows of I and Q, for each prepared level."""

    title: str
    points: tuple[Floats, ...]
    centres: Floats
    unit: str = "V"


class Fit(Record):
    """`values` are named with their units. `aliases_hz` are other frequencies that would give the same points."""

    values: dict[str, Estimate]
    views: tuple[Curve | Image | Scatter, ...] = ()
    notes: tuple[str, ...] = ()
    aliases_hz: tuple[float, ...] = ()
