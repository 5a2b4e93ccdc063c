"""The files of a lab with real instruments, and what can be done with its rack without playing a shot."""

from collections.abc import Callable
from pathlib import Path

from labctl.display import Shown
from labctl.folder import LIVE_MARKER, STATION, PathName
from labctl.inputs import read_text, refusing
from labctl_drivers.racks.device import RackDevice
from labctl_drivers.racks.station import StationFile, needing_libraries
from labctl_models.records import Record

_MAX_STATION_BYTES = 1_000_000


class BiasRow(Record):
    bias: str
    read_v: float


class Checked(Record, Shown):
    """A simulated lab has neither instruments nor biases."""

    device: str
    instruments: list[dict[str, str]]
    biases: list[BiasRow]


class Off(Record, Shown):
    pulses_and_rf: str = "off"
    biases: list[BiasRow]


def _rows(biases_v: dict[str, float]) -> list[BiasRow]:
    return [BiasRow(bias=parameter, read_v=volts) for parameter, volts in biases_v.items()]


def checked_station(text: str, source: object) -> StationFile:
    with refusing(source), needing_libraries():
        return StationFile.read(text)


def station_text(file: PathName) -> str:
    """The text of a user's station file, once it is known to be sound."""
    checked_station(text := read_text(Path(file), _MAX_STATION_BYTES), file)
    return text


def connect(folder: Path, idle_phi0: Callable[[], float]) -> RackDevice:
    station = checked_station(read_text(folder / STATION, _MAX_STATION_BYTES), folder / STATION)
    return RackDevice(station, folder / LIVE_MARKER, idle_phi0)


def check(device: RackDevice) -> Checked:
    instruments, biases_v = device.check()
    rows = [row._asdict() for row in instruments]
    return Checked(device=device.snapshot()["device"], instruments=rows, biases=_rows(biases_v))


def off(device: RackDevice) -> Off:
    return Off(biases=_rows(device.off()))
