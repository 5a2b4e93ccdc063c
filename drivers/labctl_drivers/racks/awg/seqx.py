"""The AWG's sequence file: a zip of waveforms (.wfmx) and sequences (.sml).

The files are laid out as QCoDeS's driver lays them out. Its own writer cannot share a waveform between steps,
and packs the samples one by one.
"""

import datetime
import functools
import io
import zipfile
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

MAIN = "labctl"
FOREVER = 0
ENTRY_BYTES, STEP_BYTES = 1500, 2700
"""At most what a waveform or sequence takes of the file beside its samples or steps, and what a step takes."""


class Waveform(NamedTuple):
    """Little-endian float32 within ±1, and either a byte of marker bits for each sample or none."""

    samples: bytes
    markers: bytes = b""

    @property
    def length(self) -> int:
        return len(self.samples) // 4

    @property
    def file_bytes(self) -> int:
        return ENTRY_BYTES + len(self.samples) + len(self.markers)


class Step(NamedTuple):
    """A waveform for each track, all of one length."""

    tracks: tuple[Waveform, ...]
    repeats: int = 1


Subsequence: TypeAlias = tuple[Step, ...]


class Row(NamedTuple):
    """A step as it is written: the name of a waveform for each track, or of one subsequence."""

    names: tuple[str, ...]
    repeats: int
    wait: str = "None"

    def describe(self) -> str:
        wait = "" if self.wait == "None" else f", after {self.wait}"
        return f"{' '.join(self.names)} × {self.repeats or 'forever'}{wait}"


def _tag(name: str, text: object = "", attributes: str = "") -> str:
    opening = f"{name} {attributes}".strip()
    return f"<{opening} />" if text == "" else f"<{opening}>{text}</{name}>"


def _tags(**texts: object) -> str:
    return "".join(_tag(name, text) for name, text in texts.items())


def _lines(xml: str) -> bytes:
    return xml.replace("><", ">\r\n<").encode()


def _data_file(schema: str, description: str, product: str) -> bytes:
    """The XML of a sequence or waveform, which starts by giving its own length."""
    space = 'xmlns="http://www.tektronix.com"'
    location = rf"http://www.tektronix.com file:///C:\Program%20Files\Tektronix\AWG70000\AWG\Schemas\{schema}.xsd"
    schemas = f'{space} xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:schemaLocation="{location}"'
    content = _tag("DataDescription", description) + _tag("ProductSpecific", product, 'name=""')
    collection = _tag("DataSetsCollection", _tag("DataSets", content, f'version="1" {space}'), schemas)
    xml = _lines(_tag("DataFile", collection + _tag("Setup"), 'offset="000000000" version="0.1"'))
    return xml.replace(b"000000000", b"%09d" % len(xml), 1)


@functools.lru_cache(maxsize=64)
def _header(length: int, marked: bool, now: str) -> bytes:
    kind = _tags(NumberSamples=length, SamplesType="AWGWaveformSample", MarkersIncluded=str(marked).lower())
    advice = {"ReccSamplingRate": "Hz", "ReccAmplitude": "Volts", "ReccOffset": "Volts"}
    product = "".join(_tag(name, "NaN", f'units="{unit}"') for name, unit in advice.items())
    product += _tags(SerialNumber="", SoftwareVersion="1.0.0917", UserNotes="", OriginalBitDepth="Floating")
    product += _tag("Thumbnail") + _tag("CreatorProperties", "", 'name=""')
    return _data_file("awgDataSets", kind + _tags(NumberFormat="Single", Endian="Little", Timestamp=now), product)


@functools.lru_cache(maxsize=256)
def _flow(repeats: int, wait: str) -> str:
    repeat = {FOREVER: "Infinite", 1: "Once"}.get(repeats, "RepeatCount")
    jumps = _tags(EventJumpInput="None", EventJumpTo="Next", EventJumpToStep=1, GoTo="Next", GoToStep=1)
    return _tags(Repeat=repeat, RepeatCount=max(repeats, 1), WaitInput=wait) + jumps


_FLAG_SET = _tag("FlagSet", "".join(_tag("Flag", "NoChange", f'name="{flag}"') for flag in "ABCD"))


def _sml(name: str, rows: Sequence[Row], tracks: int, now: str) -> bytes:
    def step(number: int, row: Row) -> str:
        kind = "Waveform" if len(row.names) == tracks else "Sequence"
        assets = "".join(
            f"<Asset><AssetName>{one}</AssetName><AssetType>{kind}</AssetType></Asset>" for one in row.names
        )
        played = _tag("Assets", assets) + _tag("Flags", _FLAG_SET * tracks)
        return _tag("Step", _tag("StepNumber", number) + _flow(row.repeats, row.wait) + played)

    steps = "".join(step(number, row) for number, row in enumerate(rows, 1))
    description = _tags(SequenceName=name, Timestamp=now, JumpTiming="JumpImmed", RecSampleRate="NaN")
    description += _tag("RepeatFlag", "false") + _tag("PatternJumpTable", "", 'Enabled="false" Count="65536"')
    description += _tag("Steps", steps, f'StepCount="{len(rows)}" TrackCount="{tracks}"')
    return _data_file("awgSeqDataSets", description, "")


def _setup() -> bytes:
    made_by = _tags(SerialNumber="B020397", SoftwareVersion="5.3.0128.0") + _tag("CreatorProperties", "", 'name=""')
    content = _tags(Application="Pascal", MainSequence=MAIN) + _tag("ProductSpecific", made_by, 'name="AWG70002A"')
    return _lines(_tag("RSAPersist", content, 'version="0.1"'))


class SequenceFile:
    """Waits for trigger A, plays each subsequence so many times, and then stays on `idle`."""

    def __init__(self, idle: Step, played: Iterable[tuple[Subsequence, int]]) -> None:
        self.waveforms: dict[Waveform, str] = {}
        subsequences: dict[tuple[Row, ...], str] = {}
        main = [self._row(idle)._replace(wait="TrigA")]
        for steps, repeats in played:
            name = subsequences.setdefault(tuple(map(self._row, steps)), f"shot{len(subsequences) + 1}")
            main.append(Row((name,), repeats))
        main.append(self._row(idle._replace(repeats=FOREVER)))
        self.sequences = {MAIN: tuple(main)} | {name: rows for rows, name in subsequences.items()}
        self.content = self._zipped(len(idle.tracks))

    def _row(self, step: Step) -> Row:
        names = (self.waveforms.setdefault(waveform, f"w{len(self.waveforms) + 1}") for waveform in step.tracks)
        return Row(tuple(names), step.repeats)

    def _zipped(self, tracks: int) -> bytes:
        now, content = datetime.datetime.now().astimezone().isoformat(timespec="milliseconds"), io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, rows in reversed(self.sequences.items()):
                archive.writestr(f"Sequences/{name}.sml", _sml(name, rows, tracks, now))
            for waveform, name in self.waveforms.items():
                header = _header(waveform.length, bool(waveform.markers), now)
                archive.writestr(f"Waveforms/{name}.wfmx", b"".join([header, *waveform]))
            archive.writestr("setup.xml", _setup())
            archive.writestr("userNotes.txt", b"")
        return content.getvalue()

    def describe(self) -> str:
        lengths = ", ".join(f"{name} {waveform.length:,}" for waveform, name in self.waveforms.items())
        lines = [f"{MAIN}.seqx: {len(self.content):,} bytes", f"samples of {len(self.waveforms)} waveforms: {lengths}"]
        lines += [f"{name}: {'; '.join(map(Row.describe, rows))}" for name, rows in self.sequences.items()]
        return "\n".join(lines)
