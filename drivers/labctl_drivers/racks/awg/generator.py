"""Set up, load and stop the AWG5208."""

import time
from typing import Any

from labctl_drivers.racks.awg.digitiser import MARKER_HIGH_V
from labctl_drivers.racks.awg.scpi import ensure, raise_errors
from labctl_drivers.racks.awg.seqx import MAIN, SequenceFile
from labctl_drivers.racks.awg.wiring import AwgWiring

_LOADING_S_PER_ENTRY, _LOADING_S_PER_BYTE = 0.1, 2e-7
"""What the AWG is allowed for taking in a sequence file, on top of the wiring's time-out."""


def _channels(awg: Any, wiring: AwgWiring) -> list[Any]:
    return [awg.channels[number - 1] for number in wiring.full_scales_v]


def stop(awg: Any, wiring: AwgWiring) -> None:
    awg.stop()
    awg.wait_for_operation_to_complete()
    for channel in _channels(awg, wiring):
        ensure(channel, state=0)
    if (state := awg.run_state()) != "Stopped":
        raise ValueError(f"it was told to stop, and is {state.lower()}")


def configure(awg: Any, wiring: AwgWiring) -> None:
    awg.write("*CLS")
    stop(awg, wiring)
    ensure(awg, mode="AWG", clock_source="Internal, 10 MHZ ref.", sample_rate=1e9)
    marked, marker = wiring.readout.channels[0], wiring.digitiser.marker
    for channel, (number, full_scale_v) in zip(_channels(awg, wiring), wiring.full_scales_v.items(), strict=True):
        if awg.ask(f"OUTPut{number}:PATH?").strip() != "DCHB":  # the driver has no parameter for it
            awg.write(f"OUTPut{number}:PATH DCHB")
        ensure(channel, awg_amplitude=2 * full_scale_v, offset=0, resolution=16 - marker * (number == marked))
    levels_v = {f"marker{marker}_high": MARKER_HIGH_V, f"marker{marker}_low": 0}
    ensure(awg.channels[marked - 1], **levels_v, **{f"marker{marker}_waitvalue": "LOW"})
    raise_errors(awg)  # now, since sending a file takes an error off the queue


def arm(awg: Any, wiring: AwgWiring, file: SequenceFile) -> None:
    """Load the file, and leave the AWG waiting for trigger A with its outputs on."""
    entries = len(file.waveforms) + len(file.sequences)
    allowed_s = wiring.timeout_s + _LOADING_S_PER_ENTRY * entries + _LOADING_S_PER_BYTE * len(file.content)
    with awg.timeout.set_to(allowed_s):
        awg.clearSequenceList()
        awg.clearWaveformList()
        awg.sendSEQXFile(file.content, f"{MAIN}.seqx")
        awg.write("")  # the driver sends no end of line after the file, and a raw socket needs one
        awg.loadSEQXFile(f"{MAIN}.seqx")
        raise_errors(awg)
        for track, channel in enumerate(_channels(awg, wiring), 1):
            channel.setSequenceTrack(MAIN, track)
            ensure(channel, state=1)
        awg.play(wait_for_running=False)  # its own wait never times out
        awg.wait_for_operation_to_complete()
    end_s = time.monotonic() + allowed_s
    while (state := awg.run_state()) != "Waiting for trigger":
        raise_errors(awg)
        if state == "Running":
            raise ValueError("it started by itself; unplug its trigger input A")
        if time.monotonic() > end_s:
            raise TimeoutError(f"it was not ready to play within {allowed_s:.3g} s")
        time.sleep(0.02)
    raise_errors(awg)
