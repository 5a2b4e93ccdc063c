"""Commands that read or change what a lab has stored."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import labctl
from labctl.commands.options import Json, LabDir, LastGate, emit, unchecked
from labctl.folder import DEFAULT_LAB, LabFolder

app = typer.Typer()


@app.command()
def export(file: Path, gate: LastGate = None, lab: LabDir = DEFAULT_LAB, as_json: Json = False) -> None:
    """Write a gate as .json, .csv, .npy or .qasm."""
    emit(labctl.Lab(lab).export(file, unchecked(gate)), as_json)


@app.command()
def status(lab: LabDir = DEFAULT_LAB, as_json: Json = False) -> None:
    """Show the calibration and the gates."""
    emit(LabFolder(lab).status(), as_json)


@app.command()
def ledger(lab: LabDir = DEFAULT_LAB, as_json: Json = False) -> None:
    """Show where the shots went."""
    emit(LabFolder(lab).ledger(), as_json)


@app.command()
def budget(
    shots: Annotated[str, Argument(help="A number of shots, those spent included, or none.")],
    lab: LabDir = DEFAULT_LAB,
    as_json: Json = False,
) -> None:
    """Set the most shots that the lab may spend."""
    limit = None if shots.lower() == "none" else int(shots) if shots.isdecimal() else unchecked(shots)
    emit(LabFolder(lab).budget(limit), as_json)


@app.command()
def history(
    decisions: Annotated[bool, Option("--decisions", help="List what track found and did instead.")] = False,
    lab: LabDir = DEFAULT_LAB,
    as_json: Json = False,
) -> None:
    """List the states that the lab has been in."""
    emit(LabFolder(lab).decisions() if decisions else LabFolder(lab).history(), as_json)


@app.command()
def rollback(
    entry: Annotated[int | None, Argument(help="By default the one before the latest.")] = None,
    lab: LabDir = DEFAULT_LAB,
    as_json: Json = False,
) -> None:
    """Restore an entry of the history."""
    emit(LabFolder(lab).rollback(entry), as_json)
