"""Change a setting of an SCPI instrument only where it differs, and believe only what is read back."""

import math
import re
from typing import Any


def _same(found: Any, wanted: Any) -> bool:
    if isinstance(wanted, str):  # an instrument answers in capitals, with the long form or the short
        return str(found).upper() in (wanted.upper(), re.sub("[a-z]", "", wanted))
    return math.isclose(found, wanted, rel_tol=1e-12, abs_tol=6e-4)


def ensure(part: Any, **settings: Any) -> None:
    """Setting a clock or an LO anew, even to the value that it has, takes time and may move its phase."""
    for name, wanted in settings.items():
        parameter = part.parameters[name]
        if not _same(parameter.get(), wanted):
            parameter.set(wanted)
            part.ask("*OPC?")
            if not _same(found := parameter.get(), wanted):
                raise_errors(part)
                raise ValueError(f"{parameter.full_name} reads {found} after it was set to {wanted}")


def raise_errors(instrument: Any, query: str = "SYSTem:ERRor:ALL?") -> None:
    if int((answer := instrument.ask(query).strip()).partition(",")[0]):
        raise ValueError(f"the instrument reports {answer}")
