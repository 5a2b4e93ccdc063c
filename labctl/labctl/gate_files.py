"""Write gates to files, and read them back. CSV and NPY hold the samples, with the rest in a JSON file beside them."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.inputs import read_bytes, read_object, read_text, refusing
from labctl.openpulse import defcal
from labctl_calibration.state import LabState
from labctl_data.errors import BadInput
from labctl_data.files import staged
from labctl_models.chip import RWA_RAD_PER_NS_PER_PHI0
from labctl_models.gate import Gate

_TIME, _FLUX, _DRIVE = "time_ns", "flux_phi0", "drive_rad_per_ns"


def _companion(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def write_gate(path: Path, gate: Gate, state: LabState) -> list[Path]:
    """Returns the files that it wrote."""
    as_json, samples = gate.model_dump_json(indent=1) + "\n", io.BytesIO()
    match path.suffix.lower():
        case ".json":
            files = {path: as_json.encode()}
        case ".qasm":
            files = {path: defcal(gate, state.drives[0]).encode()}
        case ".npy":
            np.save(samples, gate.flux_phi0)
            files = {path: samples.getvalue(), _companion(path): as_json.encode()}
        case ".csv":
            columns = {_TIME: np.arange(len(gate.flux_phi0)) / gate.sample_rate_gsps, _FLUX: np.array(gate.flux_phi0)}
            if gate.model == "rwa":
                columns[_DRIVE] = RWA_RAD_PER_NS_PER_PHI0 * columns[_FLUX]
            np.savetxt(samples, np.transpose([*columns.values()]), "%s", ",", header=",".join(columns), comments="")
            files = {path: samples.getvalue(), _companion(path): as_json.encode()}
        case _:
            raise BadInput(f"{path}: the suffix must be .json, .csv, .npy or .qasm")
    for name, content in reversed(files.items()):  # never samples without the rest of their gate
        with refusing(name), staged(name) as draft:
            draft.write_bytes(content)
    return list(files)


def _plain(header: str) -> str:
    return header.replace('"', "").lstrip("# ").strip().lower()


def _table(text: str) -> dict[str, NDArray[np.float64]]:
    """The known columns. Lines above the header, empty rows and other columns are passed over."""
    lines = text.splitlines()
    headers = (n for n, line in enumerate(lines) if _TIME in re.split(r"\s*[,;\t|]\s*", _plain(line)))
    if (top := next(headers, None)) is None:
        raise ValueError(f"no header with a column {_TIME}, and {_FLUX} or {_DRIVE}")
    delimiter = max(",;\t|", key=lines[top].count)
    rows = csv.reader(lines[top:], delimiter=delimiter, skipinitialspace=True, strict=True)
    names = [_plain(name) for name in next(rows)]
    columns: dict[str, list[float]] = {name: [] for name in (_TIME, _FLUX, _DRIVE) if name in names}
    if len(columns) < 2 or _TIME not in columns or any(names.count(name) > 1 for name in columns):
        raise ValueError(f"line {top + 1}: the header needs one column {_TIME}, and one {_FLUX} or {_DRIVE}")
    for number, row in enumerate(rows, top + 2):
        if not "".join(row).strip() or re.match(r"#($|[ #a-z])", row[0]):  # a comment, and not a spreadsheet's #DIV/0!
            continue
        if "".join(row[len(names) :]).strip():
            raise ValueError(f"line {number} has more cells than the header; with decimal commas, separate them by ;")
        for name, values in columns.items():
            cell = "".join(row[names.index(name) :][:1])
            try:
                values.append(float(cell.replace(",", ".").replace("−", "-")))
            except ValueError:
                raise ValueError(f"line {number}: {name} is {cell!r}, which is not a number") from None
    return {name: np.array(values) for name, values in columns.items()}


def _csv_samples(path: Path) -> dict[str, Any]:
    try:
        columns = _table(read_text(path))
    except csv.Error as error:
        raise ValueError(f"not a valid CSV file, perhaps through an unclosed quote: {error}") from None
    if len(times_ns := columns[_TIME]) < 2:
        raise ValueError("a pulse needs at least two rows")
    step_ns = (times_ns[-1] - times_ns[0]) / (len(times_ns) - 1)
    if not (step_ns > 0 and np.abs(np.diff(times_ns) / step_ns - 1).max() < 0.01):
        raise ValueError(f"{_TIME} must rise in equal steps, with no row missing or repeated")
    flux = columns[_FLUX] if _FLUX in columns else columns[_DRIVE] / RWA_RAD_PER_NS_PER_PHI0
    if _DRIVE in columns and not np.allclose(flux, columns[_DRIVE] / RWA_RAD_PER_NS_PER_PHI0, 0, 1e-4, equal_nan=True):
        raise ValueError(f"{_FLUX} and {_DRIVE} disagree; keep only the one that is meant")
    found = {_FLUX: flux.tolist(), "sample_rate_gsps": round(1 / step_ns, 9)}
    return found | ({"model": "rwa"} if _DRIVE in columns else {})


def _npy_samples(path: Path) -> dict[str, Any]:
    flux = np.lib.format.read_array(io.BytesIO(read_bytes(path)), allow_pickle=False)
    if flux.ndim != 1 or flux.dtype.kind not in "fi":
        raise ValueError("the array must have one real number for each sample")
    return {_FLUX: flux.tolist()}


def read_gate(path: Path) -> dict[str, Any]:
    """The keys of a gate that this file gives, with those of the JSON file beside it if there is one."""
    if path.suffix.lower() == ".json":
        return read_object(path)
    readers = {".csv": _csv_samples, ".npy": _npy_samples}
    if path.suffix.lower() not in readers:
        raise BadInput(f"{path}: the suffix must be .json, .csv or .npy")
    with refusing(path):
        samples = readers[path.suffix.lower()](path)
    return (read_object(_companion(path)) if _companion(path).exists() else {}) | samples
