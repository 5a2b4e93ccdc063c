"""The AWG5208: its files, its channels, and the volts that a loaded sequence puts on them."""

from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.twins.awg import seqx
from labctl_drivers.twins.awg.scpi import SWITCH, Refusal, ScpiInstrument, Setting

CHANNELS = range(1, 9)
STOPPED, WAITING, RUNNING = range(3)


class Passage(NamedTuple):
    """A step of the main sequence, which lasts `length` samples and is played `repeats` times.

    It is silent for the first `rest` samples. From there on, `volts` has each channel and `marker_v` one marker.
    """

    length: int
    repeats: int
    rest: int
    volts: dict[int, NDArray[np.float64]]
    marker_v: NDArray[np.float64]


class Awg5208(ScpiInstrument):
    """`started` is called when the sequence begins to play."""

    identity = "TEKTRONIX,AWG5208,twin,FV:6.1"
    settings: ClassVar = {
        "mode": Setting("INSTrument:MODE", "AWG", ("AWG", "FGEN")),
        "clock": Setting("CLOCk:SOURce", "INT", ("INTernal", "EFIXed", "EVARiable", "EXTernal")),
        "rate_hz": Setting("CLOCk:SRATe", 2.5e9, span=(1490, 2.5e9)),
        "all_off": Setting("OUTPut:OFF", "0", SWITCH),
        "on": Setting("OUTPut#[:STATe]", "0", SWITCH),
        "path": Setting("OUTPut#:PATH", "DCHB", ("DCHB", "ACDirect")),
        "amplitude_vpp": Setting("[SOURce#:]VOLTage[:LEVel][:IMMediate][:AMPLitude]", 0.5, span=(0.025, 1.5)),
        "offset_v": Setting("[SOURce#:]VOLTage[:LEVel][:IMMediate]:OFFSet", 0.0, span=(-2, 2)),
        "bits": Setting("[SOURce#:]DAC:RESolution", "16", ("12", "13", "14", "15", "16")),
        "high_v": Setting("[SOURce#:]MARKer#:VOLTage[:LEVel][:IMMediate]:HIGH", 1.0, span=(-0.3, 1.75)),
        "low_v": Setting("[SOURce#:]MARKer#:VOLTage[:LEVel][:IMMediate]:LOW", 0.0, span=(-0.5, 1.55)),
        "waiting_marker": Setting("OUTPut#:WVALue:MARKer#", "LOW", ("FIRSt", "LOW", "HIGH")),
    }

    def __init__(self, started: Callable[[], None]) -> None:
        super().__init__("250,SEQ")
        self.state, self._started, self._folder = STOPPED, started, "\\"
        self._files: dict[str, bytes] = {}
        self._sequence: seqx.Sequence | None = None
        self._tracks: dict[int, int] = {}
        self.commands |= {
            "MMEMory:CDIRectory": lambda folder: setattr(self, "_folder", folder),
            "MMEMory:CDIRectory?": lambda: f'"{self._folder}"',
            "MMEMory:DATA": lambda name, content: self._files.update({self._path(name): content}),
            "MMEMory:DELete": lambda name: self._files.pop(self._existing(name)),
            "MMEMory:OPEN:SASSet:SEQuence": self._open,
            "SLISt:SEQuence:DELete": self._unload,
            "WLISt:WAVeform:DELete": self._unload,
            "[SOURce#:]CASSet:SEQuence": self._assign,
            "AWGControl:RUN[:IMMediate]": self._run,
            "AWGControl:STOP[:IMMediate]": lambda: setattr(self, "state", STOPPED),
            "AWGControl:RSTate?": lambda: self.state,
            "TRIGger[:IMMediate]": self._trigger,
        }

    def _path(self, name: str) -> str:
        return name if name.startswith("C:") else f"C:{self._folder}\\{name}"

    def _existing(self, name: str) -> str:
        if self._path(name) not in self._files:
            raise Refusal(-256, "File name not found")
        return self._path(name)

    def _open(self, name: str) -> None:
        self._unload()
        self._sequence = seqx.read(self._files[self._existing(name)])

    def _unload(self, _: str = "ALL") -> None:
        for channel in self._tracks:
            self.put("on", channel, value="0")
        self.state, self._sequence, self._tracks = STOPPED, None, {}

    def _assign(self, channel: int, name: str, track: str) -> None:
        if not (self._sequence and self._sequence.name == name and 1 <= int(track) <= self._sequence.tracks):
            raise Refusal(-224, "Illegal parameter value;no such sequence or track")
        self._tracks[channel] = int(track) - 1

    def _run(self) -> None:
        if not (self._sequence and self._tracks and self.get("mode") == "AWG"):
            raise Refusal(-221, "Settings conflict;no channel has a sequence")
        if self.get("rate_hz") != 1e9:
            raise Refusal(-221, "Settings conflict;the twin plays only 1 GS/s")
        self.state = WAITING
        if not self._sequence.steps[0].waits:
            self._trigger()

    def _trigger(self, which: str = "ATR") -> None:
        if self.state == WAITING and which.upper() in ("ATR", "ATRIGGER"):
            self.state = RUNNING
            self._started()

    def is_on(self, channel: int) -> bool:
        return bool(self.get("on", channel) == "1" and self.get("all_off") == "0")

    def _played(self, channel: int, steps: tuple[seqx.Step, ...]) -> seqx.Waveform:
        """The channel's samples and marker bits in these steps."""
        length = sum(len(step.waveforms[0].samples) * (step.repeats or 1) for step in steps)
        if not (steps and self.is_on(channel) and channel in self._tracks):
            return seqx.Waveform(np.zeros(length, np.float32), np.zeros(length, np.uint8))
        parts = [step.waveforms[self._tracks[channel]] for step in steps for _ in range(step.repeats or 1)]
        return seqx.Waveform(*map(np.concatenate, zip(*parts, strict=True)))

    def _volts(self, channel: int, steps: tuple[seqx.Step, ...]) -> NDArray[np.float64]:
        top = 2.0 ** (int(self.get("bits", channel)) - 1) - 1
        codes = np.rint(self._played(channel, steps).samples.astype(float) * top)
        volts = codes * (self.get("amplitude_vpp", channel) / 2 / top) + self.get("offset_v", channel)
        return np.asarray(volts * (self.is_on(channel) and self.get("path", channel) == "DCHB"))

    def _marker_v(self, channel: int, marker: int, steps: tuple[seqx.Step, ...]) -> NDArray[np.float64]:
        """Each marker takes one of the channel's 16 bits."""
        present = self.is_on(channel) and marker <= 16 - int(self.get("bits", channel))
        high = self._played(channel, steps).markers >> marker - 1 & 1
        return np.asarray(present * np.where(high, *(self.get(key, channel, marker) for key in ("high_v", "low_v"))))

    def passages(self, channel: int, marker: int) -> Iterator[Passage]:
        """The run, with one channel's marker, up to a step that waits again or never ends."""
        for number, step in enumerate(self._sequence.steps if self._sequence else ()):
            if step.repeats is None or (number and step.waits):
                return
            steps = step.subsequence or (step._replace(repeats=1),)
            lengths = [len(one.waveforms[0].samples) * (one.repeats or 1) for one in steps]
            silent = [not any(w.samples.any() or w.markers.any() for w in one.waveforms) for one in steps]
            first = [*silent, False].index(False)
            volts = {each: self._volts(each, steps[first:]) for each in CHANNELS}
            marker_v = self._marker_v(channel, marker, steps[first:])
            yield Passage(sum(lengths), step.repeats, sum(lengths[:first]), volts, marker_v)
