"""The base of everything that is stored or read from a file."""

from typing import Annotated, Any, Self

import numpy as np
import pydantic
from numpy.typing import NDArray

from labctl_models.chip import DESIGNS, Chip


class Record(pydantic.BaseModel):
    """Frozen data that refuses unknown keys, NaN and infinity."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(dict(self) | changes))


def _read_chip(stored: Chip | dict[str, Any]) -> Chip:
    if isinstance(stored, Chip):
        return stored
    values = dict(stored)
    return DESIGNS[values.pop("model")].replace(skew_rad=float(values.pop("skew_rad", 0))).updated(values)


def _stored_chip(chip: Chip) -> dict[str, Any]:
    return chip.values() | {"model": chip.model} | ({"skew_rad": float(chip.skew_rad)} if chip.skew_rad else {})


Floats = Annotated[
    NDArray[np.float64],
    pydantic.PlainValidator(lambda values: np.asarray(values, float)),
    pydantic.PlainSerializer(lambda array: array.tolist()),
]
StoredChip = Annotated[
    Chip,
    pydantic.PlainValidator(_read_chip),
    pydantic.PlainSerializer(_stored_chip),
]
