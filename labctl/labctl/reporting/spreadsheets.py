"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any


def _cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """A column for each key. An apostrophe keeps any text from being read as a formula."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.writer(file := io.StringIO())
    writer.writerow(map(_cell, keys))
    writer.writerows([_cell(row.get(key)) for key in keys] for row in rows)
    return file.getvalue()
