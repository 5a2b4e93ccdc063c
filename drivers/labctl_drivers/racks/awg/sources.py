"""Set up the SGS100A sources, and ask whether they are locked."""

from typing import Any

from labctl_drivers.racks.awg.scpi import ensure, raise_errors
from labctl_drivers.racks.awg.wiring import ModulatedLine


def configure(source: Any, line: ModulatedLine) -> None:
    """With the RF off, since a source whose modulator is off sends its whole carrier."""
    source.write("*CLS")
    ensure(source, status=False, operation_mode="NORMal", ref_osc_external_freq="10MHz", ref_osc_source="EXT")
    ensure(source, frequency=round(1e9 * line.lo_ghz, 2), LO_source="EXT" if line.lo_in else "INT")
    if line.lo_out:
        ensure(source, ref_LO_out="LO")
    ensure(source, power=round(line.power_dbm, 2), IQ_state=True, pulsemod_state=False)
    if not int(source.ask("SOURce:IQ:WBSTate?")):  # the modulator's full bandwidth; the driver has no parameter for it
        source.write("SOURce:IQ:WBSTate 1")
    raise_errors(source)


def check(source: Any) -> None:
    """A missing reference or LO is a static error, which lasts as long as its cause."""
    raise_errors(source)
    raise_errors(source, "SYSTem:SERRor?")
