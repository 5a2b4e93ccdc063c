"""Commands that create a lab and look after its instruments."""

import contextlib
import json
import signal
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import labctl
from labctl.commands.options import ChipFile, Json, LabDir, TruthFile, emit, unchecked
from labctl.folder import DEFAULT_LAB

app = typer.Typer()


NewDrift = Annotated[str | None, Option(help="How far the chip may be from design: none, seen, hidden, rough or new.")]
Calibration = Annotated[Path | None, Option(metavar="FILE", help="Readout, pulses and filter that you have.")]
Wander = Annotated[bool, Option("--wander", help="Let the simulated chip drift in time.")]
Seed = Annotated[int | None, Option(help="Fixes the simulated chip and its shots.")]
Budget = Annotated[int | None, Option(metavar="SHOTS", help="The most shots that the lab may spend.")]


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="DIR")] = DEFAULT_LAB,
    device: Annotated[str, Option(help="jackal, simplified or rwa, or qcodes for real instruments.")] = "jackal",
    station: Annotated[Path | None, Option(metavar="FILE", help="For qcodes: a station file with wiring.")] = None,
    calibration: Calibration = None,
    chip: ChipFile = None,
    drift: NewDrift = None,
    truth: TruthFile = None,
    seed: Seed = None,
    budget: Budget = None,
    wander: Wander = False,
    as_json: Json = False,
) -> None:
    """Create a lab. The drift is by default hidden, or rough on instruments."""
    options = {
        "station": station,
        "calibration": calibration,
        "chip": chip,
        "drift": drift,
        "truth": truth,
        "seed": seed,
        "budget": budget,
    }
    emit(labctl.Lab.init(folder, unchecked(device), wander=wander, **unchecked(options)).status(), as_json)


@app.command()
def twin(
    rack: Annotated[str, Argument(help="qblox or awg.")],
    lab: LabDir = DEFAULT_LAB,
    device: Annotated[str | None, Option(help="The chip behind the twin: jackal or simplified.")] = None,
    calibration: Calibration = None,
    chip: ChipFile = None,
    drift: NewDrift = None,
    truth: TruthFile = None,
    seed: Seed = None,
    budget: Budget = None,
    wander: Wander = False,
    as_json: Json = False,
) -> None:
    """Create a lab wired to simulated instruments, and serve them on loopback until stopped."""
    from labctl import twinning  # slow to import

    options = {"calibration": calibration, "chip": chip, "drift": drift, "truth": truth, "seed": seed, "budget": budget}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    serving = twinning.twin(unchecked(rack), lab, unchecked(device), wander=wander, **unchecked(options))
    with serving, contextlib.suppress(KeyboardInterrupt):
        line = f"The {rack} twin is ready for the lab in {lab}. Stop it with Ctrl-C."
        print(json.dumps({"rack": rack, "lab": str(lab), "ready": True}) if as_json else line, flush=True)
        while True:
            time.sleep(0.2)  # short, since the signal may reach another thread


@app.command()
def check(lab: LabDir = DEFAULT_LAB, as_json: Json = False) -> None:
    """Connect to the instruments and check the wiring, with no output on."""
    emit(labctl.Lab(lab).check(), as_json)


@app.command()
def off(lab: LabDir = DEFAULT_LAB, as_json: Json = False) -> None:
    """Turn off the pulses and the RF, and ramp every bias to zero."""
    emit(labctl.Lab(lab, mend=False).off(), as_json)
