"""Find the code that a station file names. It must be installed, since a lab's folder may come from anyone."""

import contextlib
import importlib.util
import pkgutil
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from labctl_data.errors import JobFailed

T = TypeVar("T")
_EXTRAS = {"qblox_instruments": "qblox", "pyvisa_py": "awg", "qcodes": "qcodes", "ruamel": "qcodes"}
_LIBRARY_KEY = re.compile("dll|lib", re.IGNORECASE)
_MEND = "and labctl runs no code from there; install it, or keep it in another folder"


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


def _inside(place: str, lab: Path | None) -> bool:
    return lab is not None and Path(place).resolve().is_relative_to(lab.resolve())


def _check_modules(name: str, lab: Path | None) -> None:
    """Python looks in the working folder too. Each package is found before anything in it is imported."""
    parts = name.partition(":")[0].split(".")
    if "__main__" in parts[1:]:
        raise ValueError("it is a program")
    for count in range(1, len(parts) + 1) if parts != ["__main__"] else ():
        if (found := importlib.util.find_spec(".".join(parts[:count]))) is None:
            return
        files = [found.origin] if found.origin and found.has_location else []
        if any(_inside(place, lab) for place in (*files, *(found.submodule_search_locations or ()))):
            raise ValueError(f"it lies in the lab's folder, {_MEND}")
        if found.submodule_search_locations is None:
            return


def subclass(name: str, base: type[T], role: str, lab: Path | None) -> type[T]:
    try:
        with needing_libraries():
            _check_modules(name, lab)
            found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"{role} is {name}, which cannot be imported: {error}") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{role} is {name}, which is not a subclass of {base.__name__}")
    return found


def check_libraries(arguments: Mapping[str, Any], role: str, lab: Path | None) -> None:
    """Drivers load the native library that an argument such as `dll_path` or `visalib` (path@back end) names."""
    for key, value in arguments.items():
        places = {value, value.rpartition("@")[0]} if isinstance(value, str) and _LIBRARY_KEY.search(key) else ()
        if any(Path(place).is_file() and _inside(place, lab) for place in places):
            raise ValueError(f"{role}.{key} lies in the lab's folder, {_MEND}")
