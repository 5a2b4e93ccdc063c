"""One self-contained HTML page on a lab. It has no scripts, and loads nothing."""

import base64
import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import markupsafe

from labctl import display
from labctl.folder import LabFolder, PathName, changes
from labctl.inputs import check_range, refusing
from labctl.progress import Progress, showing
from labctl.quantities import label, shown
from labctl.reporting import charts, plots
from labctl.reporting.archive import Archive
from labctl.reporting.spreadsheets import as_csv
from labctl.results import Reported
from labctl_calibration import identify
from labctl_calibration.state import LabState
from labctl_data.database import timestamp
from labctl_data.errors import BadInput, JobFailed
from labctl_data.files import staged
from labctl_data.history import Entry
from labctl_data.runs import Run

DRAWN_RUNS = 100
_MOST_DRAWN_RUNS, _MOST_CHANGES, _DPI = 10_000, 200, 100


def _embedded(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _picture(panels: Sequence[plots.Panel]) -> dict[str, Any] | None:
    if not panels:
        return None
    plot = plots.draw(panels)
    width, height = plot.get_size_inches() * _DPI * 0.8
    return {"source": _embedded("image/webp", plot.encoded("webp", _DPI)), "width": int(width), "height": int(height)}


def _tables(result: Mapping[str, Any]) -> markupsafe.Markup:
    return markupsafe.Markup("".join(map(display.as_html, display.blocks(result))))


def _spreadsheet(rows: Sequence[Mapping[str, Any]]) -> str:
    return _embedded("text/csv", as_csv(rows).encode("utf-8-sig"))


def _chosen(runs: Sequence[Run], count: int) -> list[Run]:
    """The latest runs, taken from each routine in turn."""
    seen: collections.Counter[str] = collections.Counter()
    ranked = []
    for run in reversed(runs):
        seen[run.routine] += 1
        ranked.append((seen[run.routine], -run.run, run))
    return sorted((run for *_, run in sorted(ranked)[:count]), key=lambda run: run.run)


def _runs(archive: Archive, runs: Sequence[Run], progress: Progress) -> Iterator[dict[str, Any]]:
    for done, run in enumerate(runs):
        progress.advance("Drawing the runs", done / len(runs))
        try:
            found, refusal = archive.analyse(run)
        except JobFailed as damage:
            yield dataclasses.asdict(run) | {"failure": str(damage)}
            continue
        yield dataclasses.asdict(run) | {
            "failure": refusal and f"The fit was refused: {refusal}.",
            "found": _tables({name: value.model_dump() for name, value in found.values.items()}),
            "notes": found.notes,
            "picture": _picture(found.views),
        }


def _gates(state: LabState) -> Iterator[dict[str, Any]]:
    for name, stored in reversed(state.gates.items()):
        about = {"made_by": stored.made_by, "duration_ns": stored.gate.duration_ns}
        about |= {"predicted_error": stored.predicted_error}
        about |= {f"measured_{key}": value.model_dump() for key, value in stored.measured or ()}
        picture = _picture(charts.gate_panels(state, stored.gate))
        yield {"name": name, "stale": stored.stale, "about": _tables(about), "picture": picture}


def _changes(entries: Sequence[Entry]) -> Iterator[dict[str, Any]]:
    for old, new in list(zip([None, *entries], entries, strict=False))[: -_MOST_CHANGES - 1 : -1]:
        lines = [
            f"{label(key)[0]}: {shown(key, before)} → {shown(key, after)}"
            for key, (before, after) in (changes(old.summary, new.summary) if old else {}).items()
            if ".sigma" not in key
        ]
        yield {"entry": new.id, "saved_at": new.saved_at, "routine": new.routine, "changed": "\n".join(lines)}


def _page(archive: Archive, drawn: Sequence[Run], note: str | None, progress: Progress) -> str:
    progress.say("Drawing the gates and the history")
    account, state = archive.lab.ledger(), archive.state(archive.latest_entry)
    entries = [entry for entry in archive.lab.history().entries if entry.id <= archive.latest_entry]
    known = identify.parameters(state.belief) if state.belief else {}
    shots = {name: cost.shots for name, cost in account.by_routine.items()}
    runs = [dataclasses.asdict(run) for run in archive.runs]
    decisions = archive.lab.decisions().rows
    acted = [one for one in decisions if one.action != "none"]
    parts = {
        "status": _tables(display.plain(archive.lab.status())),
        "gates": list(_gates(state)),
        "known": _tables({name: interval.model_dump() for name, interval in known.items()}),
        "narrowing": _picture(charts.narrowing(archive, entries) if known else []),
        "timeline": _picture(charts.timeline(decisions)),
        "corrections": _tables({"rows": [dataclasses.asdict(one) for one in acted[-_MOST_CHANGES:]]}),
        "ledger": _tables(display.plain(account)),
        "spending": _picture([charts.bars("Shots by routine", "shots", shots)] if shots else []),
        "parameters": {label(k)[0]: _picture([v]) for k, v in charts.parameter_histories(entries).items()},
        "changes": _tables({"rows": list(_changes(entries))}),
        "history_csv": _spreadsheet(
            [{"entry": e.id, "saved_at": e.saved_at, "routine": e.routine} | e.summary for e in entries]
        ),
        "runs_csv": _spreadsheet(runs),
        "all_runs": _tables({"rows": runs}),
    }
    routines: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
    for run in _runs(archive, drawn, progress):
        routines[run["routine"]].insert(0, run)
    counts = {
        "runs": len(runs),
        "drawn": len(drawn),
        "entries": len(entries),
        "listed": min(len(entries), _MOST_CHANGES),
    }
    pages = jinja2.Environment(loader=jinja2.PackageLoader("labctl.reporting", "."), autoescape=True, trim_blocks=True)
    about = {"name": archive.lab.path.resolve().name, "note": note, "written_at": timestamp(), "counts": counts}
    return pages.get_template("report.html.j2").render(**about, **parts, routines=routines)


def write(
    lab: LabFolder | PathName,
    file: PathName = "report.html",
    *,
    note: str | None = None,
    runs: int = DRAWN_RUNS,
    quiet: bool = False,
) -> Reported:
    """Write a report, with a `note` at its top. It lists every run, and draws the latest `runs` of them."""
    check_range("the number of runs to draw", runs, 0, _MOST_DRAWN_RUNS, whole=True)
    if (path := Path(file)).suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"{path}: a report's suffix must be .html")
    if not path.parent.is_dir() or path.is_dir():
        raise BadInput(f"{path}: a report must be a file in a folder that exists")
    archive = Archive(lab)
    drawn = _chosen(archive.runs, int(runs))
    with showing(quiet) as progress:
        page = _page(archive, drawn, note, progress).encode(errors="replace")
    with refusing(path), staged(path) as draft:
        draft.write_bytes(page)
    return Reported(file=str(path), size_bytes=len(page), runs=len(archive.runs), runs_drawn=len(drawn))
