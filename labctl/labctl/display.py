"""Results as short tables. Text from users is never read as markup."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

_UNITS = {"_ghz": "GHz", "_khz": "kHz", "_ns": "ns", "_us": "µs", "_s": "s", "_phi0": "Φ0"}
_DIGITS = {"GHz": ".6f", "Φ0": ".5f"}
_LEFT_OUT = ("gate_real", "gate_imag", "by_routine", "changes", "first_batch")


def _split(key: str) -> tuple[str, str]:
    suffix = next((suffix for suffix in _UNITS if key.endswith(suffix)), "")
    return key.removesuffix(suffix).replace("_", " ").replace(".", ": "), _UNITS.get(suffix, "")


def _shown(key: str, value: Any) -> str:
    unit = _split(key)[1]
    match value:
        case None:
            return "none"
        case bool():
            return "yes" if value else "no"
        case int():
            text = f"{value:,}"
        case float():
            text = format(value, ".2e" if "error" in key or "leakage" in key else _DIGITS.get(unit, ".4g"))
        case {"value": centre, "sigma": sigma}:
            digits = _decimals(sigma)
            text = f"{centre:.{digits}f} ± {sigma:.{digits}f}"
        case {"value": centre, "low": low, "high": high}:
            digits = _decimals((high - low) / 2)
            return f"{centre:.{digits}f} {unit}".rstrip() + f"  (95 %: {low:.{digits}f} to {high:.{digits}f})"
        case [*items]:
            return ", ".join(_shown(key, item) for item in items)
        case _:
            text = str(value)
    return f"{text} {unit}".rstrip()


def _decimals(spread: float) -> int:
    return max(0, 1 - math.floor(math.log10(spread))) if spread > 0 else 6


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=None, show_header=any(header), pad_edge=False)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _records(records: Sequence[Mapping[str, Any]]) -> Table:
    keys = list(records[0])
    return _table([_split(key)[0] for key in keys], ([_shown(key, row[key]) for key in keys] for row in records))


def _lines(result: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in result.items():
        if key in _LEFT_OUT or (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
            continue
        if isinstance(value, dict) and "value" not in value:
            yield from _lines(value)
        else:
            yield _split(key)[0], _shown(key, value)


def _history_row(entry: Mapping[str, Any]) -> dict[str, Any]:
    summary = entry["summary"]
    gates = [
        f"{key.partition('.')[0]} {value:.2e}" for key, value in summary.items() if key.endswith("predicted_error")
    ]
    frequencies = {f"{mode}_ghz": summary.get(f"dressed_{mode}_ghz") for mode in ("q1", "q2")}
    return {key: entry[key] for key in ("id", "saved_at", "routine")} | frequencies | {"gates": gates or None}


def show(result: Mapping[str, Any]) -> None:
    """Print a result, given as the JSON object that `--json` would print."""
    lines = list(_lines(result))
    tables = [_table(["", ""], lines)] if lines else []
    if "entries" in result:
        tables.append(_records([_history_row(entry) for entry in result["entries"]]))
    if "rows" in result:
        tables.append(_records(result["rows"]))
    if len(costs := result.get("by_routine", {})) > ("shots" in result):
        tables.append(_records([{"routine": name} | cost for name, cost in costs.items()]))
    changed = {key: pair for key, pair in result.get("changes", {}).items() if "sigma" not in key}
    if "history_entry" in result or any(old for old, _ in changed.values()):
        rows = [(_split(key)[0], _shown(key, old), _shown(key, new)) for key, (old, new) in changed.items()]
        tables += [_table(["changed", "from", "to"], rows)] if rows else []
    console = Console()
    for number, table in enumerate(tables):
        console.print(*[""] * bool(number), table, sep="\n")
