"""Commands that work on models, and spend no shots."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import labctl
from labctl.commands.options import ChipFile, Device, Drift, Duration, Gate, Json, TruthFile, emit, unchecked
from labctl.display import Shown, show

app = typer.Typer()

Actions = Annotated[str | None, Option(help="carrier (the default) or samples.")]
Decisions = Annotated[int | None, Option(help="By default one for every 2 ns or less, and 8 for ppo.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler, such as tcp://host:8786.")]
Workers = Annotated[int | None, Option(help="Local Dask workers. By default one a core for a large job, or else 0.")]


def _for_python(options: dict[str, Any]) -> dict[str, Any]:
    """A command's options, under the names that they have in the Python API."""
    units = {"duration": "duration_ns", "flux_limit": "flux_limit_phi0", "sample_rate": "sample_rate_gsps"}
    return {units.get(name, name): value for name, value in options.items() if name != "as_json"}


def _emit(result: Shown, as_json: bool) -> None:
    return emit(result, as_json) if as_json else show(result.outline())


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
    policy: Annotated[str, Option(help="ibis, hippogriff, gecko or robust.")] = "ibis",
    device: Device = "jackal",
    chip: ChipFile = None,
    drift: Drift = "hidden",
    gate: Gate = "sqrt_iswap",
    duration: Duration = None,
    algo: Annotated[str | None, Option(help="gradient (the default) or ppo.")] = None,
    actions: Actions = None,
    decisions: Decisions = None,
    width: Annotated[int | None, Option(help="Of the network's two hidden layers. By default 64.")] = None,
    calibration_error: Annotated[float | None, Option(metavar="FACTOR", help="Times 0.1, 0.1 and 1 MHz.")] = None,
    shots: Annotated[int | None, Option(help="gecko's, for each setting and decision. By default 1000.")] = None,
    noise: Annotated[str | None, Option(help="first-order (the default), density or trajectories.")] = None,
    trajectories: Annotated[int | None, Option(help="An even number, at least 8.")] = None,
    focus: Annotated[
        str | None, Option(help="How chips with large errors count: resample (the default), weight or even.")
    ] = None,
    effort: Annotated[float | None, Option(help="Scales the starts and steps of gradient training.")] = None,
    steps: Annotated[int | None, Option(help="The decisions that ppo may make. By default 350000.")] = None,
    seed: int = 0,
    seeds: Annotated[int, Option(help="Train from so many seeds, counting up from --seed.")] = 1,
    target: Annotated[float, Option(metavar="ERROR", help="A run above this median free-Z error has failed.")] = 1e-2,
    starts: Annotated[bool, Option("--starts", help="Also search the waveforms from which refine starts.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default the user's cache.")] = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Train a policy on a model. After an interruption, the same command goes on."""
    _emit(labctl.train(**_for_python(locals())), as_json)


@app.command()
def evaluate(
    policy: Annotated[
        list[str] | None,
        Option(help="A name, a file or folder from train, module:object or a pulse's file. May be repeated."),
    ] = None,
    train_on: Annotated[list[str] | None, Option(metavar="MODEL", help="May be repeated.")] = None,
    test_on: Annotated[list[str] | None, Option(metavar="MODEL", help="May be repeated.")] = None,
    gate: Gate = "sqrt_iswap",
    duration: Duration = None,
    chip: ChipFile = None,
    test_chip: Annotated[Path | None, Option(metavar="FILE", help="Design values for the test alone.")] = None,
    drift: Drift = "hidden",
    train_drift: Annotated[str | None, Option(help="By default the test's.")] = None,
    calibration_error: Annotated[float, Option(metavar="FACTOR", help="Times 0.1, 0.1 and 1 MHz.")] = 1.0,
    train_calibration_error: Annotated[float | None, Option(metavar="FACTOR", help="By default the test's.")] = None,
    chips: int = 200,
    seed: Annotated[int, Option(help="Draws the chips.")] = 0,
    seeds: Annotated[int | None, Option(help="Train each named policy from so many seeds.")] = None,
    target: Annotated[float, Option(metavar="ERROR", help="Count the chips at or below this free-Z error.")] = 1e-3,
    grape_chips: Annotated[int, Option(help="Compare with GRAPE on the first so many chips.")] = 4,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write table.csv, errors.png and results.nc.")] = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Play policies trained on one model on drifted chips of another."""
    _emit(labctl.evaluate(**_for_python(locals())), as_json)


@app.command()
def diagnose(
    gate: Gate = "sqrt_iswap",
    duration: Annotated[float | None, Option(metavar="NS", help="By default the shortest that works.")] = None,
    device: Device = "jackal",
    chip: ChipFile = None,
    actions: Annotated[str, Option(help="carrier or samples.")] = "carrier",
    decisions: Annotated[int | None, Option(help="By default one for every 2 ns or less.")] = None,
    flux_limit: Annotated[float, Option(metavar="PHI0", help="The AWG's range, at most 0.15.")] = 0.15,
    sample_rate: Annotated[int | None, Option(metavar="GSPS", help="By default the model's.")] = None,
    target: Annotated[float, Option(metavar="ERROR", help="The free-Z error that counts as working.")] = 1e-3,
    seed: int = 0,
    as_json: Json = False,
) -> None:
    """Say whether a gate can be reached with these limits, before any training or shot."""
    emit(labctl.diagnose(**_for_python(locals())), as_json)
