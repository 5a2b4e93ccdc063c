"""The connected instruments of a QCoDeS station."""

import contextlib
import difflib
import functools
import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from labctl_data.errors import BadInput, JobFailed

if TYPE_CHECKING:
    from qcodes.station import Station


@contextlib.contextmanager
def talking_to(address: str) -> Iterator[None]:
    """Report whatever goes wrong as a failure of the instrument that this address starts with."""
    try:
        yield
    except (BadInput, JobFailed):
        raise
    except Exception as error:  # drivers raise anything
        cause = str(error.args[0]) if error.args and isinstance(error.args[0], str) else str(error)
        raise JobFailed(f"{address.partition('.')[0]}: {cause or type(error).__name__}") from error


def known_values(snapshot: Mapping[str, Any]) -> dict[str, Any]:
    """A QCoDeS snapshot with only the parameters that have been read or set, and only their values and units."""
    kept = {key: snapshot[key] for key in ("__class__", "address", "metadata") if key in snapshot}
    parameters = {name: one for name, one in snapshot.get("parameters", {}).items() if one.get("value") is not None}
    kept["parameters"] = {name: {"value": one["value"], "unit": one.get("unit")} for name, one in parameters.items()}
    for group in ("instruments", "submodules"):
        parts = {name: known_values(part) for name, part in snapshot.get(group, {}).items()}
        kept[group] = {name: part for name, part in parts.items() if part.keys() - {"__class__"}}
    return {key: value for key, value in kept.items() if value}


class Instruments:
    """`unreachable` has the reason for each instrument that could not be connected. Using one raises it."""

    talking_to = staticmethod(talking_to)

    def __init__(self, station: "Station", unreachable: dict[str, JobFailed]) -> None:
        self._station, self.unreachable = station, unreachable

    @property
    def names(self) -> list[str]:
        return list(self._station.components)

    def __getitem__(self, address: str) -> Any:
        """The instrument, channel or parameter at an address such as `cluster.module2.out0_offset`."""
        name, *parts = address.split(".")
        if name in self.unreachable:
            raise self.unreachable[name]
        if name not in self.names:
            raise BadInput(f"the wiring names {address}, and the station's instruments are {', '.join(self.names)}")

        def part_of(whole: Any, part: str) -> Any:
            if not hasattr(whole, part):
                close = difflib.get_close_matches(part, dir(whole), n=1)
                hint = f"; did you mean {close[0]}?" if close else ""
                raise BadInput(f"the wiring names {address}, and there is no {part} there{hint}")
            return getattr(whole, part)

        return functools.reduce(part_of, parts, self._station.components[name])

    def snapshot(self) -> dict[str, Any]:
        """The station's snapshot, from what the drivers last read or set."""
        from qcodes.utils import NumpyJSONEncoder

        return dict(json.loads(json.dumps(self._station.snapshot(update=False), cls=NumpyJSONEncoder)))

    def close(self) -> None:
        for name in self.names:
            with contextlib.suppress(JobFailed), talking_to(name):
                self._station.close_and_remove_instrument(self[name])
