"""Read Q1ASM, and refuse what a sequencer would refuse or get wrong."""

from typing import NamedTuple


class Register(int):
    """A register's number, where an argument could also be a value."""


class Instruction(NamedTuple):
    """`reads` has the registers whose values it uses."""

    name: str
    arguments: tuple[int, ...]
    reads: tuple[int, ...]


_RANGES = {
    "word": range(2**32),
    "address": range(2**14),
    "duration": range(4, 2**16),
    "level": range(-(2**15), 2**15),
    "phase": range(10**9 + 1),
    "frequency": range(-2 * 10**9, 2 * 10**9 + 1),
    "marker": range(16),
    "waveform": range(1024),
    "acquisition": range(32),
    "bin": range(2**24),
}
_SIGNATURES = {
    "stop": (),
    "nop": (),
    "jmp": ("address",),
    "jlt": ("source", "word", "address"),
    "jge": ("source", "word", "address"),
    "loop": ("counter", "address"),
    "move": ("word", "target"),
    "add": ("source", "word", "target"),
    "sub": ("source", "word", "target"),
    "set_mrk": ("marker",),
    "set_freq": ("frequency",),
    "reset_ph": (),
    "set_ph": ("phase",),
    "set_ph_delta": ("phase",),
    "set_awg_gain": ("level", "level"),
    "set_awg_offs": ("level", "level"),
    "upd_param": ("duration",),
    "play": ("waveform", "waveform", "duration"),
    "acquire": ("acquisition", "bin", "duration"),
    "wait": ("duration",),
    "wait_sync": ("duration",),
}
_ONLY_REGISTERS = "source", "counter", "target"


def _argument(word: str, kind: str, labels: dict[str, int]) -> int:
    if word.startswith("R") and kind != "acquisition":
        if int(word[1:]) not in range(64):
            raise ValueError(f"there is no register {word}")
        return Register(word[1:])
    if word.startswith("@") and word[1:] not in labels:
        raise ValueError(f"there is no label {word}")
    value = labels[word[1:]] if word.startswith("@") else int(word)
    if kind in _ONLY_REGISTERS or value not in _RANGES[kind]:
        raise ValueError(f"{word} is no valid {kind}")
    return value


def _instruction(line: str, labels: dict[str, int]) -> Instruction:
    name, _, rest = line.partition(" ")
    words = rest.replace(" ", "").split(",") if rest else []
    if name not in _SIGNATURES or len(words) != len(kinds := _SIGNATURES[name]):
        raise ValueError("no such instruction")
    arguments = tuple(_argument(word, kind, labels) for word, kind in zip(words, kinds, strict=True))
    reads = (a for a, kind in zip(arguments, kinds, strict=True) if isinstance(a, Register) and kind != "target")
    return Instruction(name, arguments, tuple(reads) if "R" in rest else ())


def assemble(text: str, capacity: int, acquires: bool) -> list[Instruction]:
    """Raises ValueError, with the assembler's log."""
    lines, labels = list[str](), dict[str, int]()
    for line in text.splitlines():
        label, _, line = line.partition("#")[0].rpartition(":")
        if label and labels.setdefault(label.strip(), len(lines)) != len(lines):
            raise ValueError(f"the label {label} is defined twice")
        if line := line.strip():
            lines.append(line)
    if len(lines) > capacity:
        raise ValueError(f"{len(lines)} instructions do not fit in {capacity}")
    program, known, written = [], dict[str, Instruction](), None
    for line in lines:
        try:
            one = known.get(line) or known.setdefault(line, _instruction(line, labels))
            if written in one.reads:
                raise ValueError(f"R{written} is read in the cycle after it was written")
            if one.name == "acquire" and not acquires:
                raise ValueError("this module has no input")
        except ValueError as error:
            raise ValueError(f"{line}: {error}") from None
        program.append(one)
        written = one.arguments[-1] if one.name in ("move", "add", "sub") else None
    return program
