"""What the Cluster's modules and sequencers hold, and what they refuse. A refusal is a ValueError."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.twins.qblox.assembler import Instruction

Kind = Literal["QCM", "QCM-RF", "QRM-RF"]
BIN = np.dtype([("valid", "<u8"), ("path0", "<i8"), ("path1", "<i8"), ("threshold", "<u4"), ("count", "<u4")])

_CONFIG = """{
"seq_proc": {"sync_en": false},
"awg": [{"cont_mode": {"en_path": [false, false], "wave_idx_path": [0, 0]}, "upsample_rate_path": [0, 0],
  "gain_path": [1.0, 1.0], "offs_path": [0.0, 0.0], "marker_ovr": {"en": false, "val": 0},
  "mixer": {"en": false, "corr_gain_ratio": 1.0, "corr_phase_offset_degree": 0.0},
  "nco": {"freq_hz": 0.0, "po": 0.0, "delay_comp": 0, "delay_comp_en": false}}],
"acq": [{"demod": {"en": false},
  "th_acq": {"non_weighed_integration_len": 1024, "discr_threshold": 0.0,
    "rotation_matrix_a11": 1.0, "rotation_matrix_a12": 0.0},
  "th_acq_mrk_map": {"addr": 0, "en": false, "inv": false}, "th_acq_trg_map": {"addr": 1, "en": false, "inv": false}}]
}"""
LO_HZ, LO_ON, ATTENUATION_DB, OFFSET_V = (
    "STATUS:QUESTIONABLE:FREQUENCY:LO{}",
    "LO{}:ENABLE",
    "AFE:ATT:OUT{}",
    "AFE:OFFSET:DAC{}",
)
INPUT_ATTENUATION_DB = "AFE:ATT:IN0"


@dataclass
class Entry:
    index: int
    data: NDArray[Any]


@dataclass
class Memory:
    """Named arrays, such as waveforms. Each has an index by which the program knows it."""

    places: int
    size: int
    entries: dict[str, Entry] = field(default_factory=dict)

    def add(self, name: str, length: int, dtype: Any) -> None:
        if name in self.entries or length < 1:
            raise ValueError(f"{name} is empty, or in the list already")
        held = self.by_index()
        if len(held) >= self.places or length + sum(map(len, held.values())) > self.size:
            raise ValueError(f"no memory is left for {name}")
        self.entries[name] = Entry(next(i for i in range(self.places) if i not in held), np.zeros(length, dtype))

    def number(self, name: str, index: int) -> None:
        if index != self.entries[name].index and (index in self.by_index() or index not in range(self.places)):
            raise ValueError(f"the index {index} is in use or out of range")
        self.entries[name].index = index

    def delete(self, name: str) -> None:
        for one in list(self.entries) if name.lower() == "all" else [name]:
            del self.entries[one]

    def by_index(self) -> dict[int, NDArray[Any]]:
        return {entry.index: entry.data for entry in self.entries.values()}


class Sequencer:
    """`outputs` and `inputs` have the converters that each of its two paths is connected to."""

    def __init__(self, kind: Kind) -> None:
        self.config: dict[str, Any] = json.loads(_CONFIG)
        self.config["seq_proc"]["trg"] = [{"count_threshold": 1, "threshold_invert": False}] * 15
        self.outputs = [[0], [1]] if kind == "QRM-RF" else [[0, 2], [1, 3]]
        self.inputs = [[0], [1]] if kind == "QRM-RF" else [[], []]
        self.program: list[Instruction] = []
        self.waveforms, self.acquisitions = Memory(1024, 16_384), Memory(32, 131_072 * (kind == "QRM-RF"))
        self.state, self.flags, self.log, self.marker = "IDLE", set[str](), "", 0

    @property
    def awg(self) -> dict[str, Any]:
        return dict(self.config["awg"][0])

    @property
    def synced(self) -> bool:
        return bool(self.config["seq_proc"]["sync_en"])

    @property
    def window_ns(self) -> int:
        return int(self.config["acq"][0]["th_acq"]["non_weighed_integration_len"])

    @property
    def override(self) -> int | None:
        """The marker value that takes the place of the program's."""
        return self.awg["marker_ovr"]["val"] if self.awg["marker_ovr"]["en"] else None

    def configure(self, config: dict[str, Any]) -> None:
        awg, window_ns = config["awg"][0], config["acq"][0]["th_acq"]["non_weighed_integration_len"]
        if not all(abs(level) <= 1 for level in awg["gain_path"] + awg["offs_path"]):
            raise ValueError("a gain or an offset is out of range")
        if not abs(awg["nco"]["freq_hz"]) <= 500e6:
            raise ValueError("the NCO's frequency is out of range")
        if window_ns not in range(4, 2**24, 4):
            raise ValueError("the integration length must be a multiple of 4 ns")
        self.config = config

    def fill(self, name: str, samples: NDArray[np.float32]) -> None:
        if len(samples) != len(self.waveforms.entries[name].data) or not np.all(np.abs(samples) <= 1):
            raise ValueError(f"the waveform {name} has the wrong length, or a sample that is not within ±1")
        self.waveforms.entries[name].data = np.rint(samples * 32767.0) / 32767.0


class Module:
    """`values` has the settings that are one number each, by their command."""

    def __init__(self, kind: Kind) -> None:
        self.kind, self.sequencers, self.log = kind, [Sequencer(kind) for _ in range(6)], ""
        self.filters = {f"out{dac}": {"state": {f"stage{n}": "disabled" for n in range(6)}} for dac in range(4)}
        self._allowed: dict[str, tuple[float, float, int]] = {}
        if kind == "QCM":
            self._allowed |= {OFFSET_V.format(output): (-2.5, 2.5, 0) for output in range(4)}
        for output in range({"QCM": 0, "QCM-RF": 2, "QRM-RF": 1}[kind]):
            self._allowed |= {LO_HZ.format(self.lo(output)): (2e9, 18e9, 1), LO_ON.format(self.lo(output)): (0, 1, 1)}
            self._allowed |= {ATTENUATION_DB.format(output): (0, 60, 2), f"AFE:ATT:OUT{output}:MAX": (60, 60, 1)}
            self._allowed |= {f"AFE:OFFSET:OUTAMP{2 * output + path}": (-84, 73, 0) for path in range(2)}
        if kind == "QRM-RF":
            self._allowed[INPUT_ATTENUATION_DB] = 0, 30, 2
        self.values = {command: float(max(low, 0)) for command, (low, _, _) in self._allowed.items()}

    def set(self, command: str, value: float) -> None:
        low, high, step = self._allowed[command]
        if not low <= value <= high or (step and value % step):
            raise ValueError(f"{value} is out of range")
        self.values[command] = value

    def lo(self, output: int) -> int:
        return 1 if self.kind == "QRM-RF" else output

    def switch(self, output: int) -> int:
        """The marker bit that lets an output's RF out."""
        return 1 << self.lo(output)

    def radiates(self, output: int) -> bool:
        """Whether the LO is on and the switch lets it out, as the sequencers' markers now stand."""
        markers = (one.marker if one.override is None else one.override for one in self.sequencers)
        return bool(self.values[LO_ON.format(self.lo(output))]) and any(m & self.switch(output) for m in markers)

    def holds(self, *dacs: int) -> bool:
        """Whether a sequencer's static offset reaches one of these converters."""
        paths = (path for one in self.sequencers for path in zip(one.awg["offs_path"], one.outputs, strict=True))
        return any(offset and set(dacs) & set(connected) for offset, connected in paths)
