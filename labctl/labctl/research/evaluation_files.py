"""An evaluation on disk: its table, its plot, and every chip's outcome as a data set."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray
from matplotlib.figure import Figure

from labctl.inputs import refusing
from labctl.reporting.spreadsheets import as_csv
from labctl.research.standings import Played, Row
from labctl_data.files import staged


def _write_table(path: Path, rows: list[Row]) -> None:
    def cells(row: Row) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for name, value in row:
            if name.endswith("_95"):
                flat |= dict(zip((f"{name}_low", f"{name}_high"), value or (None, None), strict=True))
            else:
                flat[name] = value
        return flat

    path.write_text(as_csv([cells(row) for row in rows]), "utf-8", "replace", newline="")


def _write_plot(path: Path, table: list[Played], target: float) -> None:
    axes = (figure := Figure(figsize=(7, 4.2 + 0.2 * len(table)), layout="constrained")).subplots()
    lines = [axes.ecdf(np.maximum(played.outcomes["free_z_error"].ravel(), 1e-12)) for played in table]
    lines.append(axes.axvline(target, color="grey", linestyle=":"))
    axes.set(xscale="log", xlabel="Free-Z error", ylabel="Share of chips at or below it")
    legend = figure.legend(lines, [*(played.label for played in table), "target"], loc="outside lower left")
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=150)


def _data_set(table: list[Played], settings: dict[str, Any]) -> xarray.Dataset:
    def one(played: Played) -> xarray.Dataset:
        arrays = played.outcomes | {"grape_total_error": played.grape_total_error, "grape_s": played.grape_s}
        records, chip = played.entrant.records, played.trial.drift.design
        columns = {
            name: xarray.DataArray(array, {"seed": np.arange(len(array)), "chip": np.arange(array.shape[1])})
            for name, array in arrays.items()
        }
        about = {
            "policy": played.entrant.name,
            "trained_on": played.entrant.trained_on or "",
            "tested_on": chip.model,
            "tested_design": json.dumps(chip.values()),
            "training": json.dumps([record.model_dump(mode="json") for record in records]),
        }
        return xarray.merge([columns], join="outer").assign_coords(about)

    return xarray.concat(map(one, table), "row", coords="all", join="outer").assign_attrs(settings)


def write_evaluation(folder: Path, table: list[Played], rows: list[Row], settings: dict[str, Any]) -> list[str]:
    writers: dict[str, Callable[[Path], object]] = {
        "results.nc": lambda path: _data_set(table, settings).to_netcdf(path, engine="scipy"),
        "table.csv": lambda path: _write_table(path, rows),
        "errors.png": lambda path: _write_plot(path, table, settings["target"]),
    }
    for name, write in writers.items():
        with refusing(folder / name), staged(folder / name) as draft:
            write(draft)
    return [str(folder / name) for name in writers]
