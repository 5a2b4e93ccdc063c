"""Commands that create a lab and look after its instruments."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import labctl
from labctl.commands.options import ChipFile, Device, Drift, Json, TruthFile, emit, unchecked
from labctl.folder import DEFAULT_LAB

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="DIR")] = DEFAULT_LAB,
    device: Device = "jackal",
    chip: ChipFile = None,
    drift: Drift = "hidden",
    truth: TruthFile = None,
    seed: Annotated[int | None, Option(help="Fixes the simulated chip and its shots.")] = None,
    budget: Annotated[int | None, Option(metavar="SHOTS", help="The most shots that the lab may spend.")] = None,
    as_json: Json = False,
) -> None:
    """Create a simulated lab."""
    options = {"chip": chip, "drift": drift, "truth": truth, "seed": seed, "budget": budget}
    emit(labctl.Lab.init(folder, unchecked(device), **unchecked(options)).status(), as_json)
