"""A station file: QCoDeS's own `instruments` section, and labctl's `wiring`."""

import contextlib
import copy
import importlib
import io
import json
import logging
import pkgutil
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from labctl_data.errors import BadInput, JobFailed
from labctl_drivers.racks.instruments import Instruments, talking_to
from labctl_drivers.racks.rack import Rack
from labctl_drivers.racks.wiring import Wiring

T = TypeVar("T")
RACKS = {"qblox": "labctl_drivers.racks.qblox.rack:QbloxRack", "awg": "labctl_drivers.racks.awg.rack:AwgRack"}
_EXTRAS = {"qblox_instruments": "qblox", "pyvisa_py": "awg", "qcodes": "qcodes", "ruamel": "qcodes"}


@contextlib.contextmanager
def needing_libraries() -> Iterator[None]:
    """Name a missing instrument library with the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (library := (error.name or "").partition(".")[0]) not in _EXTRAS:
            raise
        mend = f"in labctl's folder, run: pip install -c constraints.txt '.[{_EXTRAS[library]}]'"
        raise JobFailed(f"the library {library} is not installed; {mend}") from None


def _subclass(name: str, base: type[T], role: str) -> type[T]:
    try:
        with needing_libraries():
            found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"{role} is {name}, which cannot be imported: {error}") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{role} is {name}, which is not a subclass of {base.__name__}")
    return found


def _parsed(text: str) -> dict[str, Any]:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        content = YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        place = getattr(error, "problem_mark", None)
        line = f" in line {place.line + 1}" if place else ""
        raise ValueError(f"not valid YAML{line}: {getattr(error, 'problem', error)}") from None
    for section in ("instruments", "wiring"):
        if not (isinstance(content, dict) and isinstance(content.get(section), dict)):
            raise ValueError(f"the file needs a section named {section}")
    return dict(content)


def _qcodes_station(config: dict[str, Any]) -> Any:
    """QCoDeS only warns of a misspelt key, and a misspelt `limits` must not pass."""
    from qcodes.station import Station, ValidationWarning

    station = Station(default=False, use_monitor=False)
    with warnings.catch_warnings(action="error", category=ValidationWarning):
        try:
            station.load_config(json.dumps(config, default=str))
        except ValidationWarning as warning:
            cause: Any = warning.__context__
            raise ValueError(f"{'.'.join(map(str, cause.absolute_path)) or 'top level'}: {cause.message}") from None
    station.load_config_files = lambda *_: None  # type: ignore[method-assign]  # or it reads the user's default file
    return station


@dataclass(frozen=True)
class StationFile:
    config: dict[str, Any]
    rack: Rack[Any, Any, Any]

    @classmethod
    def read(cls, text: str) -> "StationFile":
        """Talks to no instrument. Raises ValueError, naming the key, on anything wrong."""
        with needing_libraries():
            instrument = importlib.import_module("qcodes").instrument.Instrument
            config = _parsed(text)
        section = config.pop("wiring")
        _qcodes_station(config)
        if not isinstance(name := section.get("rack"), str) or not (name in RACKS or ":" in name):
            raise ValueError(f"wiring.rack must be {', '.join(RACKS)} or module:Class, not {name!r}")
        kind = _subclass(RACKS.get(name, name), Rack, "wiring.rack")  # type: ignore[type-abstract]
        wiring: Wiring = kind.wiring_type.model_validate(section)
        for label, entry in config["instruments"].items():
            _subclass(entry["type"], instrument, f"instruments.{label}.type")
            if "name" in (entry.get("init") or {}):
                raise ValueError(f"instruments.{label}.init: leave out name, since the wiring knows it as {label}")
        for bias in wiring.biases:
            label, _, parameter = bias.parameter.partition(".")
            if label not in config["instruments"]:
                raise ValueError(f"the bias {bias.parameter} is on no instrument of the station")
            settings = _settings(config["instruments"][label])
            for same in _aliases(parameter, settings):
                if "initial_value" in settings.get(same, {}):
                    raise ValueError(f"{label}.{same} has an initial_value, to which a bias would jump; leave that out")
        return cls(config, kind(wiring))

    def connect(self, *, only_reading: bool = False) -> Instruments:
        """Connect to every instrument that answers. With `only_reading`, no initial value is set."""
        config, unreachable = copy.deepcopy(self.config), {}
        for entry in config["instruments"].values() if only_reading else ():
            for options in _settings(entry).values():
                options.pop("initial_value", None)
        station = _qcodes_station(config)
        logging.getLogger("qcodes").addHandler(_QUIET)
        for name, entry in config["instruments"].items():
            try:
                with talking_to(name), contextlib.redirect_stdout(io.StringIO()), needing_libraries():
                    arguments = self.rack.driver_arguments(name, entry)
                    station.load_instrument(name, update_snapshot=False, **arguments)
            except JobFailed as failure:
                unreachable[name] = failure
            except BadInput:
                Instruments(station, {}).close()
                raise
        return Instruments(station, unreachable)


_QUIET = logging.NullHandler()
"""QCoDeS logs a traceback for each failure that it also raises."""


def _settings(entry: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return dict(entry.get("parameters") or {}) | dict(entry.get("add_parameters") or {})


def _aliases(parameter: str, settings: dict[str, dict[str, Any]]) -> set[str]:
    """All the names under which the station sets this parameter."""
    links = [{name, options["source"]} for name, options in settings.items() if "source" in options]
    links += [{name, name[: name.rfind(".") + 1] + one["alias"]} for name, one in settings.items() if "alias" in one]
    names = {parameter}
    for _ in links:
        names = names.union(*(link for link in links if link & names))
    return names
