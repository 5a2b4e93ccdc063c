"""What SCPI instruments share: headers in long and short form, settings with ranges, and an error queue."""

import functools
import io
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias

Command: TypeAlias = Callable[..., object]
"""Takes the header's numeric suffixes and then the arguments. What it returns is the answer to a query."""

SWITCH = "0", "1"
_BLOCK = re.compile(rb'([^"]*"[^"]*"),#([1-9])')


class Refusal(Exception):
    """An entry of the error queue."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(f'{code},"{reason}"')
        self.code = code


class Setting(NamedTuple):
    """A header as the manuals write it, with # for a suffix. It takes one of `words`, or a number within `span`."""

    header: str
    default: Any
    words: tuple[str, ...] = ()
    span: tuple[float, float] = (0, 0)

    def parsed(self, text: str) -> str | float:
        if self.words:
            text = {"ON": "1", "OFF": "0"}.get(text.upper(), text) if self.words == SWITCH else text
            for word in self.words:
                if _pattern(word).fullmatch(text):
                    return re.sub("[a-z]", "", word)
            raise Refusal(-224, f"Illegal parameter value;{self.header} {text}")
        if not self.span[0] <= float(text) <= self.span[1]:
            raise Refusal(-222, f"Data out of range;{self.header} {text}")
        return float(text)


@functools.cache
def _pattern(header: str) -> re.Pattern[str]:
    optional = re.sub("([a-z]+)", r"[\1]", re.sub(r"([*?])", r"\\\1", header)).replace("[", "(?:").replace("]", ")?")
    return re.compile(":?" + optional.replace("#", "([1-8]?)"), re.IGNORECASE)


def _message(stream: io.BufferedReader) -> tuple[str, list[bytes]]:
    """One line, and the block of data that it may end with."""
    line = stream.readline()
    if not (found := _BLOCK.match(line)):
        return line.decode("ascii", "replace").strip(), []
    start = found.end() + int(found[2])
    size = int(line[found.end() : start])
    rest = line[start:] + stream.read(max(0, size + 1 - len(line) + start))
    if rest[size:].strip():
        raise Refusal(-161, "Invalid block data")
    return found[1].decode("ascii", "replace"), [rest[:size]]


class ScpiInstrument:
    identity: ClassVar[str]
    settings: ClassVar[Mapping[str, Setting]]

    def __init__(self, options: str) -> None:
        self.options, self.errors, self._lock = options, list[Refusal](), threading.Lock()
        self._values: dict[tuple[str | int, ...], Any] = {}
        self.commands: dict[str, Command] = {
            "*IDN?": lambda: self.identity,
            "*OPT?": lambda: self.options,
            "*OPC?": lambda: 1,
            "*CLS": self.errors.clear,
            "SYSTem:ERRor[:NEXT]?": lambda: self.errors.pop(0) if self.errors else '0,"No error"',
            "SYSTem:ERRor:CODE[:NEXT]?": lambda: self.errors.pop(0).code if self.errors else 0,
            "SYSTem:ERRor:ALL?": lambda: ",".join(str(self.errors.pop(0)) for _ in self.errors[:]) or '0,"No error"',
        }
        for name, setting in self.settings.items():
            self.commands[setting.header] = functools.partial(self._set, name)
            self.commands[f"{setting.header}?"] = functools.partial(self.get, name)

    def get(self, name: str, *suffixes: int) -> Any:
        return self._values.get((name, *suffixes), self.settings[name].default)

    def put(self, name: str, *suffixes: int, value: Any) -> None:
        self._values[name, *suffixes] = value

    def _set(self, name: str, *arguments: Any) -> None:
        *suffixes, text = arguments
        self.put(name, *suffixes, value=self.settings[name].parsed(text))

    def _obey(self, line: str, blocks: list[bytes]) -> bytes:
        header, _, rest = line.partition(" ")
        arguments = [word.strip().strip('"') for word in rest.split(",") if word]
        for known, command in self.commands.items():
            if found := _pattern(known).fullmatch(header):
                with self._lock:
                    result = command(*(int(suffix or 1) for suffix in found.groups()), *arguments, *blocks)
                return f"{result}\n".encode() if header.endswith("?") else b""
        if line:
            raise Refusal(-113, f"Undefined header;{header[:40]}")
        return b""

    def answer(self, stream: io.BufferedReader) -> bytes:
        try:
            return self._obey(*_message(stream))
        except Refusal as refusal:
            self.errors.append(refusal)
        except (TypeError, ValueError):
            self.errors.append(Refusal(-100, "Command error"))
        return b""
