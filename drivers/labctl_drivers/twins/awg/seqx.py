"""Read a sequence file as the AWG5208 does, and refuse one that it cannot play."""

import io
import re
import zipfile
from pathlib import PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.twins.awg.scpi import Refusal

_SHORTEST, _MOST_STEPS, _MOST_REPEATS, _MOST_TRACKS = 2400, 16_384, 2**20, 8


class Waveform(NamedTuple):
    samples: NDArray[np.float32]
    markers: NDArray[np.uint8]


class Step(NamedTuple):
    """It plays either a waveform on each track, or a subsequence. With no `repeats` it never ends."""

    waveforms: tuple[Waveform, ...]
    subsequence: "tuple[Step, ...]"
    repeats: int | None
    waits: bool


def _require(holds: object, reason: str) -> None:
    if not holds:
        raise ValueError(reason)


def _xml(content: bytes) -> tuple[ElementTree.Element, bytes]:
    """The description that a file starts with, and the data after it."""
    size = int(found[1]) if (found := re.match(rb'<DataFile offset="(\d{9})"', content)) else 0
    root = ElementTree.fromstring(content[:size].replace(b' xmlns="http://www.tektronix.com"', b""))
    [description] = root.findall("DataSetsCollection/DataSets/DataDescription")
    return description, content[size:]


def _waveform(content: bytes) -> Waveform:
    description, data = _xml(content)
    length, marked = int(description.findtext("NumberSamples", "")), description.findtext("MarkersIncluded") == "true"
    _require(length >= _SHORTEST, f"a waveform has fewer than {_SHORTEST} samples")
    _require(len(data) == (4 + marked) * length, "a waveform does not have the length that it states")
    samples = np.frombuffer(data, "<f4", length)
    _require(np.abs(samples).max() <= 1, "a sample is not within -1 to 1")
    return Waveform(samples, np.frombuffer(data, np.uint8, offset=4 * length) if marked else np.zeros(length, np.uint8))


class _Reader:
    def __init__(self, content: bytes) -> None:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            files = {PurePosixPath(name): name for name in archive.namelist()}
            self.waveforms = {p.stem: _waveform(archive.read(n)) for p, n in files.items() if p.suffix == ".wfmx"}
            self.tables = {p.stem: _xml(archive.read(n))[0] for p, n in files.items() if p.suffix == ".sml"}
            self.main = ElementTree.fromstring(archive.read("setup.xml")).findtext("MainSequence", "")
        self.tracks = int(self.tables[self.main].findall("Steps")[0].attrib["TrackCount"])

    def steps(self, name: str, nested: bool = False) -> tuple[Step, ...]:
        return tuple(self._step(row, nested) for row in self.tables[name].findall("Steps/Step"))

    def _step(self, row: ElementTree.Element, nested: bool) -> Step:
        count = int(row.findtext("RepeatCount", ""))
        _require(1 <= count <= _MOST_REPEATS, f"a repeat count is not within 1 to {_MOST_REPEATS}")
        _require((row.findtext("GoTo"), row.findtext("EventJumpInput")) == ("Next", "None"), "the twin has no jumps")
        repeats = {"Once": 1, "RepeatCount": count, "Infinite": None}[row.findtext("Repeat", "")]
        waits = {"None": False, "TrigA": True}[row.findtext("WaitInput", "")]
        names = [asset.findtext("AssetName", "") for asset in row.findall("Assets/Asset")]
        _require(not nested or (repeats and not waits), "the twin has no subsequences that wait or never end")
        if row.findtext("Assets/Asset/AssetType") == "Sequence":
            _require(not nested, "a subsequence has a subsequence")
            return Step((), self.steps(names[0], nested=True), repeats, waits)
        waveforms = tuple(self.waveforms[name] for name in names)
        _require(len(waveforms) == self.tracks <= _MOST_TRACKS, "a step does not have one waveform for each track")
        _require(len({len(one.samples) for one in waveforms}) == 1, "the waveforms of a step differ in length")
        return Step(waveforms, (), repeats, waits)


class Sequence(NamedTuple):
    name: str
    tracks: int
    steps: tuple[Step, ...]


def read(content: bytes) -> Sequence:
    try:
        reader = _Reader(content)
        steps = reader.steps(reader.main)
        _require(0 < sum(1 + len(step.subsequence) for step in steps) <= _MOST_STEPS, "too many steps, or none")
    except (ValueError, LookupError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise Refusal(-250, f"Mass storage error;{error}") from None
    return Sequence(reader.main, reader.tracks, steps)
