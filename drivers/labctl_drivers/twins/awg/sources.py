"""The SGS100A vector source and the GS200 DC source."""

from typing import Any, ClassVar

import numpy as np

from labctl_drivers.twins.awg.scpi import SWITCH, Refusal, ScpiInstrument, Setting
from labctl_drivers.twins.ports import Microwave, Trace

_FULL_SCALE_V = 0.5
_OWN_REFERENCE_ERROR = 1e-6


class Sgs100a(ScpiInstrument):
    """`lo_from` is the source that is cabled to its LO input. `referenced` says whether the 10 MHz cable is in."""

    identity = "Rohde&Schwarz,SGS100A,twin,4.2"
    settings: ClassVar = {
        "frequency_hz": Setting("[SOURce:]FREQuency[:CW]", 1e9, span=(80e6, 12.75e9)),
        "power_dbm": Setting("[SOURce:]POWer", -30.0, span=(-120, 25)),
        "rf": Setting("OUTPut[:STATe]", "0", SWITCH),
        "modulator": Setting("[SOURce:]IQ:STATe", "0", SWITCH),
        "wideband": Setting("[SOURce:]IQ:WBSTate", "0", SWITCH),
        "pulsed": Setting("[SOURce:]PULM:STATe", "0", SWITCH),
        "mode": Setting("[SOURce:]OPMode", "NORM", ("NORMal", "BBBYpass")),
        "reference": Setting("[SOURce:]ROSCillator:SOURce", "INT", ("INTernal", "EXTernal")),
        "reference_hz": Setting("[SOURce:]ROSCillator:EXTernal:FREQuency", "10MHZ", ("10MHZ", "100MHZ", "1000MHZ")),
        "lo": Setting("[SOURce:]LOSCillator:SOURce", "INT", ("INTernal", "EXTernal")),
        "rear_output": Setting("CONNector:REFLo:OUTPut", "REF", ("REF", "LO", "OFF")),
    }

    def __init__(self, lo_from: "Sgs100a | None" = None) -> None:
        super().__init__("SGS-B106V,SGS-B112V,SGS-B26,SGS-K90")
        self.lo_from, self.referenced = lo_from, True
        self.commands["SYSTem:SERRor?"] = lambda: self._static_error() or '0,"No error"'

    def _static_error(self) -> Refusal | None:
        if self.get("reference") == "EXT" and not (self.referenced and self.get("reference_hz") == "10MHZ"):
            return Refusal(50, "Extern reference out of range or disconnected")
        if self.get("lo") == "EXT" and not (self.lo_from and self.lo_from.get("rear_output") == "LO"):
            return Refusal(110, "Output unleveled;no LO")
        return None

    @property
    def lo_ghz(self) -> float:
        if self.get("lo") == "EXT" and self.lo_from:
            return self.lo_from.lo_ghz
        return float(1e-9 * self.get("frequency_hz") * (1 + _OWN_REFERENCE_ERROR * (self.get("reference") == "INT")))

    def output(self, iq_v: Trace, unit_dbm: float) -> Microwave:
        """For these volts on I and Q, where `unit_dbm` is an envelope of 1."""
        on = self.get("rf") == "1" and self.get("pulsed") == "0" and self.get("mode") == "NORM"
        level = 10 ** ((self.get("power_dbm") - unit_dbm) / 20) * (on and not self._static_error())
        modulated = self.get("modulator") == "1"
        return Microwave(self.lo_ghz, iq_v * (level / _FULL_SCALE_V) if modulated else np.full_like(iq_v, level))


class Gs200(ScpiInstrument):
    """It starts as a lab leaves it: on, at 0 V, in its 1 V range. `history_v` has every level that it has put out."""

    identity = "YOKOGAWA,GS210,twin,2.02"
    settings: ClassVar = {
        "output": Setting("OUTPut[:STATe]", "1", SWITCH),
        "function": Setting("SOURce:FUNCtion", "VOLT", ("VOLTage",)),
        "range_v": Setting("SOURce:RANGe", 1.0, span=(0.01, 30)),
        "level_v": Setting("SOURce:LEVel[:FIX]", 0.0, span=(-32, 32)),
    }

    def __init__(self) -> None:
        super().__init__("NONE")
        self.history_v = [0.0]

    def put(self, name: str, *suffixes: int, value: Any) -> None:
        if name == "level_v":
            if abs(value) > 1.2 * self.get("range_v"):
                raise Refusal(-222, "Data out of range")
            value = round(value / self.get("range_v"), 5) * self.get("range_v")
        super().put(name, *suffixes, value=value)
        if (volts := self.get("level_v") * int(self.get("output"))) != self.history_v[-1]:
            self.history_v.append(volts)
