"""Score a gate or a pulse from a file, on a model."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import pydantic

import labctl.cache  # noqa: F401 (keeps compiled code between runs)
from labctl.folder import PathName
from labctl.gate_files import read_gate
from labctl.inputs import ChipValues, changed_chip, check_choice, design_chip, refusing
from labctl.results import Plotted
from labctl_data.errors import BadInput, JobFailed
from labctl_models import qiskit_solver, scoring
from labctl_models.chip import Model
from labctl_models.fidelity import GateName
from labctl_models.gate import Gate

if TYPE_CHECKING:
    from labctl.reporting.plots import Panel

Solver: TypeAlias = Literal["labctl", "qiskit-dynamics"]
Basis: TypeAlias = Literal["dressed", "bare"]


_FIRST_ORDER_LIMIT = 0.1


class Simulated(scoring.Score, Plotted):
    """`notes` says what had to be assumed, and where a figure is not to be trusted."""

    notes: list[str]
    played: Gate = pydantic.Field(exclude=True, repr=False)

    def _panels(self) -> "list[Panel]":
        from labctl.reporting import charts

        return charts.pulse_panels(self.played, charts.budget(self.total_error, self.coherent_error, self.leakage))


def simulate(
    file: PathName,
    *,
    device: Model | None = None,
    chip: ChipValues = None,
    truth: ChipValues = None,
    gate: GateName | None = None,
    basis: Basis = "dressed",
    solver: Solver = "labctl",
) -> Simulated:
    """Score a .json gate, or a .csv or .npy pulse, on the design `chip` as changed by `truth`.

    The device and the gate default to the file's. A pulse that comes without Z angles gets the best ones.
    """
    check_choice("the basis", basis, Basis)
    check_choice("the solver", solver, Solver)
    keys = read_gate(path := Path(file))
    if device and "rwa" in (device, keys.get("model")) and keys.get("model", device) != device:
        raise BadInput(f"{path} is for the {keys['model']} chip, and {device} is a different chip")
    with refusing(path):
        real = changed_chip(design_chip(device or keys.get("model", "jackal"), chip), truth)
        pulse_only = path.suffix.lower() != ".json" and "frame_ghz" not in keys
        if pulse_only:
            blank = {"frame_ghz": (0, 0), "z_before_rad": (0, 0), "z_after_rad": (0, 0), "gate": "sqrt_iswap"}
            keys = {"sample_rate_gsps": real.sample_rate_gsps} | blank | keys
        played = Gate.model_validate(keys | ({"gate": gate} if gate else {}))
    if solver == "qiskit-dynamics" and not importlib.util.find_spec("qiskit_dynamics"):
        raise JobFailed("this solver needs Python 3.11 or 3.12 and `pip install '.[qiskit]'` in labctl's folder")
    solve = scoring.solve if solver == "labctl" else qiskit_solver.solve
    solution = solve(played, real, basis == "bare")
    if pulse_only:
        played = scoring.with_best_z(played, solution.alone.matrix[0])
    found, notes = scoring.Score.of(played, solution), []
    if pulse_only:
        notes.append(f"with no {path.name}.json beside it, the pulse got no bias, no filter and the best Z angles")
    if found.total_error - found.coherent_error > _FIRST_ORDER_LIMIT:
        notes.append("decoherence is taken to first order, which overstates a total error this large")
    return Simulated(**dict(found), notes=notes, played=played)
