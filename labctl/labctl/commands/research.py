"""Commands that work on models, and spend no shots."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import labctl
from labctl.commands.options import ChipFile, Device, Drift, Duration, Gate, Json, Policy, TruthFile, emit, unchecked

app = typer.Typer()


@app.command()
def simulate(
    file: Path,
    device: Annotated[str | None, Option(help="jackal, simplified or rwa. By default the file's.")] = None,
    chip: ChipFile = None,
    truth: TruthFile = None,
    gate: Annotated[str | None, Option(help="The gate to compare with. By default the file's, or sqrt_iswap.")] = None,
    basis: Annotated[str, Option(help="dressed or bare.")] = "dressed",
    solver: Annotated[str, Option(help="labctl, or qiskit-dynamics for an independent check.")] = "labctl",
    as_json: Json = False,
) -> None:
    """Score a .json gate or a .csv or .npy pulse on a model."""
    options = {"device": device, "chip": chip, "truth": truth, "gate": gate, "basis": basis, "solver": solver}
    emit(labctl.simulate(file, **unchecked(options)), as_json)


@app.command()
def train(
    policy: Policy = "ibis",
    device: Device = "jackal",
    chip: ChipFile = None,
    drift: Drift = "hidden",
    gate: Gate = "sqrt_iswap",
    duration: Duration = None,
    starts: Annotated[bool, Option("--starts", help="Also search the waveforms from which refine starts.")] = False,
    effort: Annotated[float, Option(help="Scales the number of starts and steps.")] = 1.0,
    seed: int = 0,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default the user's cache.")] = None,
    as_json: Json = False,
) -> None:
    """Train a policy on a model."""
    task = {"device": device, "chip": chip, "drift": drift, "gate": gate, "duration_ns": duration}
    emit(labctl.train(unchecked(policy), **unchecked(task), starts=starts, effort=effort, seed=seed, out=out), as_json)


@app.command()
def evaluate(
    train_on: Annotated[list[str] | None, Option(metavar="MODEL", help="May be repeated.")] = None,
    test_on: Annotated[list[str] | None, Option(metavar="MODEL", help="May be repeated.")] = None,
    policy: Policy = "ibis",
    gate: Gate = "sqrt_iswap",
    duration: Duration = None,
    drift: Drift = "hidden",
    chips: int = 200,
    seed: int = 0,
    as_json: Json = False,
) -> None:
    """Play policies trained on one model on drifted chips of another."""
    options = {"policy": policy, "gate": gate, "duration_ns": duration, "drift": drift, "chips": chips, "seed": seed}
    emit(labctl.evaluate(unchecked(train_on), unchecked(test_on), **unchecked(options)), as_json)
