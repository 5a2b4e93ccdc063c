"""The command line. Each command is a thin call of the Python API."""

import _thread
import contextlib
import dataclasses
import json
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Argument, Option

import labctl
from labctl.folder import DEFAULT_LAB, LabFolder
from labctl_data.errors import BadInput, JobFailed

if TYPE_CHECKING:
    from labctl.lab import Lab

_INTERRUPTED = 130
app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, help=labctl.__doc__)

LabDir = Annotated[Path, Option("--lab", metavar="DIR", help="The lab's folder. Only ./lab is created unasked.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Device = Annotated[str, Option(help="jackal, simplified or rwa.")]
ChipFile = Annotated[Path | None, Option(metavar="FILE", help="Design values, as JSON.")]
TruthFile = Annotated[Path | None, Option(metavar="FILE", help="What the chip really is, as JSON.")]
Drift = Annotated[str, Option(help="How far the chip may be from its design: none, seen, hidden or rough.")]
Gate = Annotated[str, Option(help="sqrt_iswap, iswap or cz.")]
LastGate = Annotated[str | None, Option(help="sqrt_iswap, iswap or cz. By default the gate made last.")]
Policy = Annotated[str, Option(help="The policy: ibis.")]
Duration = Annotated[float | None, Option(metavar="NS", help="By default the one with the lowest total error.")]
Hold = Annotated[float, Option(metavar="HOURS", help="How much drift the gate should withstand.")]


def _unchecked(value: object) -> Any:
    """A word from the command line, which the Python API checks against its choices."""
    return value


def _print(result: Any, as_json: bool) -> None:
    data = result.model_dump(mode="json") if hasattr(result, "model_dump") else dataclasses.asdict(result)
    if as_json:
        print(json.dumps(data))
    else:
        from labctl.display import show  # rich is slow to import

        show(data)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator["Lab"]:
    """The lab. The default one is created if it is missing, and taken away again if the input was bad."""
    if path != DEFAULT_LAB or path.exists():
        yield labctl.Lab(path)
        return
    lab = labctl.Lab.init(path)
    try:
        yield lab
    except BadInput:
        if not lab.ledger().total_batches:
            shutil.rmtree(path)
        raise
    print(f"Created a simulated lab in ./{path}", file=sys.stderr)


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
    _print(labctl.Lab.init(folder, _unchecked(device), **_unchecked(options)).status(), as_json)


@app.command()
def tune(
    gate: Gate = "sqrt_iswap",
    target: Annotated[float | None, Option(metavar="ERROR", help="Stop at this total error.")] = None,
    hold: Hold = 1.0,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate the shots and the device time.")] = False,
    lab: LabDir = DEFAULT_LAB,
    as_json: Json = False,
) -> None:
    """Go from a drifted chip to a finished gate."""
    with _opened(lab) as opened:
        if dry_run:
            return _print(opened.estimate_tune(_unchecked(gate), target, hold), as_json)
        _print(tuned := opened.tune(_unchecked(gate), target, hold), as_json)
    if tuned.target_met is False:
        print(f"labctl: the best gate's error is {tuned.predicted_error:.3g}, above the target", file=sys.stderr)
        raise typer.Exit(1)
    return None


@app.command()
def calibrate(lab: LabDir = DEFAULT_LAB, as_json: Json = False) -> None:
    """Measure the frequencies of both qubits and the coupler."""
    with _opened(lab) as opened:
        _print(opened.calibrate(), as_json)


@app.command()
def deploy(
    policy: Policy = "ibis",
    gate: Gate = "sqrt_iswap",
    duration: Duration = None,
    lab: LabDir = DEFAULT_LAB,
    as_json: Json = False,
) -> None:
    """Calibrate, play a policy's gate and measure its Z phases."""
    with _opened(lab) as opened:
        _print(opened.deploy(_unchecked(policy), _unchecked(gate), duration), as_json)


@app.command()
def identify(lab: LabDir = DEFAULT_LAB, as_json: Json = False) -> None:
    """Measure the couplings, anharmonicities and flux line."""
    with _opened(lab) as opened:
        _print(opened.identify(), as_json)


@app.command()
def refine(
    gate: LastGate = None,
    duration: Duration = None,
    method: Annotated[str, Option(help="grape, or without a model, spsa or cma.")] = "grape",
    hold: Hold = 1.0,
    batches: Annotated[int, Option(help="The steps of spsa or cma, of 3,840 shots each.")] = 30,
    lab: LabDir = DEFAULT_LAB,
    as_json: Json = False,
) -> None:
    """Improve the lab's gate."""
    options = {"method": method, "hold_hours": hold, "batches": batches}
    _print(labctl.Lab(lab).refine(_unchecked(gate), duration, **_unchecked(options)), as_json)


@app.command()
def verify(gate: LastGate = None, shots: int = 100_000, lab: LabDir = DEFAULT_LAB, as_json: Json = False) -> None:
    """Benchmark a gate's error and leakage on the device."""
    _print(labctl.Lab(lab).verify(_unchecked(gate), shots), as_json)


@app.command()
def run(circuit: Path, shots: int = 1000, lab: LabDir = DEFAULT_LAB, as_json: Json = False) -> None:
    """Play a two-qubit OpenQASM circuit and count the outcomes."""
    _print(labctl.Lab(lab).run(circuit, shots), as_json)


@app.command()
def export(file: Path, gate: LastGate = None, lab: LabDir = DEFAULT_LAB, as_json: Json = False) -> None:
    """Write a gate as .json, .csv, .npy or .qasm."""
    _print(labctl.Lab(lab).export(file, _unchecked(gate)), as_json)


@app.command()
def status(lab: LabDir = DEFAULT_LAB, as_json: Json = False) -> None:
    """Show the calibration and the gates."""
    _print(LabFolder(lab).status(), as_json)


@app.command()
def ledger(lab: LabDir = DEFAULT_LAB, as_json: Json = False) -> None:
    """Show where the shots went."""
    _print(LabFolder(lab).ledger(), as_json)


@app.command()
def budget(
    shots: Annotated[str, Argument(help="A number of shots, those spent included, or none.")],
    lab: LabDir = DEFAULT_LAB,
    as_json: Json = False,
) -> None:
    """Set the most shots that the lab may spend."""
    limit = None if shots.lower() == "none" else int(shots) if shots.isdecimal() else _unchecked(shots)
    _print(LabFolder(lab).budget(limit), as_json)


@app.command()
def history(lab: LabDir = DEFAULT_LAB, as_json: Json = False) -> None:
    """List the states that the lab has been in."""
    _print(LabFolder(lab).history(), as_json)


@app.command()
def rollback(
    entry: Annotated[int | None, Argument(help="By default the one before the latest.")] = None,
    lab: LabDir = DEFAULT_LAB,
    as_json: Json = False,
) -> None:
    """Restore an entry of the history."""
    _print(LabFolder(lab).rollback(entry), as_json)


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
    _print(labctl.simulate(file, **_unchecked(options)), as_json)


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
    _print(
        labctl.train(_unchecked(policy), **_unchecked(task), starts=starts, effort=effort, seed=seed, out=out), as_json
    )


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
    _print(labctl.evaluate(_unchecked(train_on), _unchecked(test_on), **_unchecked(options)), as_json)


def _fail(message: object, status: int) -> NoReturn:
    line = " ".join(str(message).split())
    print(f"labctl: {line}", file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"failure": line}))
    sys.exit(status)


def _interrupt_again(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a garbage-collector callback, and JAX has one."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.01, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    sys.unraisablehook = _interrupt_again
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are tiny, and idle threads spin
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="labctl", standalone_mode=False)
    except BadInput as error:
        _fail(error, 2)
    except (JobFailed, OSError) as error:
        _fail(error, 1)
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer's usage errors have no public base class
            raise
        _fail(error.format_message(), 2)
    if status == _INTERRUPTED:
        _fail("interrupted", status)
    sys.exit(status)
