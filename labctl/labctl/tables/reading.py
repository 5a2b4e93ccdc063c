"""Read a table of numbers from a text file, as people and their spreadsheets save one."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labctl.inputs import read_bytes

MAX_TABLE_BYTES, MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 300_000_000, 5_000_000, 200, 50_000_000
_HEAD_CHARACTERS = 200_000
_COMMENT = re.compile(r'^"?#(?![A-Z/0]+[!?]|N/A|##+[,;\t|]).*|^```.*', re.MULTILINE)  # not a spreadsheet's #DIV/0!
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*(e[-+−]?\d+)?", re.IGNORECASE)
_DATA = re.compile(r'[\s"]*[-+−]?[.,]?\d[\d.eE+-]*"?([,;\t|]| +[-+.\d])')
_SPACED = re.compile(r"^[-+−]?[1-9]\d{0,2}(?:\s\d{3})+(?=[.,]\d*$|$)")  # 4 900 000 000
_GROUPED = r"[-+−]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+(?:[^{0}\de]\d*)?"
"""A number in which this mark could be a thousands separator."""


@dataclass(frozen=True)
class Table:
    """`names` are the header's cells. `rows` has a column for each, and is indexed by the line in the file."""

    names: list[str]
    rows: Any
    decimal: str

    def where(self, wanted: NDArray[np.bool_]) -> "Table":
        return Table(self.names, self.rows[wanted], self.decimal)

    def labels(self, column: int) -> Any:
        return self.rows[column].astype("string").fillna("").str.strip().str.lower()

    def numbers(self, column: int) -> NDArray[np.float64]:
        """An empty cell gives NaN."""
        if (cells := self.rows[column]).dtype.kind in "fiu":
            return np.asarray(cells, float)
        cells, other = self.labels(column), "," if self.decimal == "." else "."
        cells = cells.str.replace(_SPACED, lambda number: "".join(number[0].split()), regex=True)
        marked = cells[cells.str.contains(other, regex=False)]
        if len(marked) and marked.str.fullmatch(_GROUPED.format(other)).all():
            if not (marked.str.count("[.,]") > 1).any():
                raise ValueError(
                    f"line {marked.index[0]}: in {self.names[column]}, the {other!r} of {marked.iloc[0]} could be a "
                    "thousands separator or a decimal mark; save the numbers without thousands separators"
                )
            cells = cells.str.replace(other, "")
        plain = cells.str.replace(",", ".").str.replace("−", "-").replace("", "nan")
        if (wrong := pd.to_numeric(plain, errors="coerce").isna() & (plain != "nan")).any():
            cell = str(self.rows[column][line := wrong.idxmax()])
            raise ValueError(f"line {line}: {self.names[column]} is {cell[:40]!r}, which is not a number")
        return np.asarray(plain.to_numpy(object), float)


def _text(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16")
    elif b"\0" in content:
        raise ValueError("not a text file; save the table as CSV")
    else:
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = content.decode("cp1252", "replace")  # what spreadsheets on Windows write
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def _cells(line: str, delimiter: str) -> list[str]:
    line = " ".join(line.split()) if delimiter == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _headers(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each line of names that numbers follow, with its delimiter."""
    filled = [number for number, line in enumerate(lines) if line.strip(' \t,;|"')]
    for place, number in enumerate(filled[:500]):
        if place >= 3 and all(_DATA.match(lines[n]) for n in filled[place - 3 : place]):
            return  # a header further down would hide these rows
        line = lines[number].lstrip("# ")
        below = [lines[n] for n in filled[place + 1 : place + 50] if not _COMMENT.match(lines[n])][:2]
        for delimiter in sorted(";\t,| ", key=lambda mark: -line.count(mark) * (mark != " ")):
            names = _cells(line, delimiter)
            if sum(map(bool, names)) > 1 and not any(map(_NUMBER.fullmatch, names)):
                rows = [_cells(row, delimiter) for row in below]
                if any(len(row) > 1 and any(map(_NUMBER.fullmatch, row)) for row in rows):
                    yield number, delimiter, names
                    break


def _decimal(lines: list[str], delimiter: str) -> str:
    numbers = [cell for line in lines for cell in _cells(line, delimiter) if _NUMBER.fullmatch(cell)]
    comma, point = (any(mark in n and not re.fullmatch(_GROUPED.format(mark), n) for n in numbers) for mark in ",.")
    return "," if not point and (comma or (delimiter == ";" and "." not in "".join(numbers))) else "."


def _parsed(body: str, top: int, delimiter: str, columns: int, decimal: str) -> Any:
    """`body` follows line `top`. An empty row in that line's place sets the width, with room to see surplus cells."""
    try:
        rows = pd.read_csv(
            io.BytesIO((delimiter.join(['""'] * (columns + 2)) + "\n" + body).encode()),
            sep=r"\s+" if delimiter == " " else delimiter,
            header=None,
            decimal=decimal,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=["", "NA", "N/A", "n/a", "#N/A"],
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        if not (found := re.search(r"fields in line (\d+)", str(error))):
            raise ValueError("not a valid table, perhaps through an unclosed quote") from None
        long_lines = [top + int(found[1]) - 1]
    else:
        rows.index += top
        long_lines = rows.index[rows.iloc[:, columns:].notna().any(axis=1)]
    if len(long_lines):
        raise ValueError(
            f"line {long_lines[0]} has more cells than the header; with decimal commas, separate the cells by ;"
        )
    return rows.iloc[:, :columns].dropna(how="all")


def read_table(path: Path, known: Callable[[str], bool], is_unit: Callable[[str], bool] = lambda cell: False) -> Table:
    """The table under the header with the most `known` names. Titles, comments and empty rows are passed over.

    A row of units below the header is joined to the names. Raises ValueError with the cause.
    """
    text = _text(read_bytes(path, MAX_TABLE_BYTES))
    lines = text[:_HEAD_CHARACTERS].split("\n")
    try:
        found = max(_headers(lines), key=lambda one: (sum(map(known, one[2])), one[0]), default=None)
        if found is None:
            raise ValueError("there is no header: a row of two or more column names, with rows of numbers below it")
        top, delimiter, names = found
        if len(names) > MAX_COLUMNS:
            raise ValueError(f"the table has {len(names):,} columns, and the limit is {MAX_COLUMNS}")
        if (rows := text.count("\n") - top - 1) > (most := min(MAX_ROWS, MAX_CELLS // len(names))):
            raise ValueError(f"the table has {rows:,} rows, and with {len(names)} columns the limit is {most:,}")
        units = [cell.strip("()[]-") for cell in _cells(lines[top + 1], delimiter)]
        if len(units) == len(names) and all(is_unit(unit) for unit in units if unit):
            pairs = zip(names, units, strict=True)
            names = [f"{name} ({unit})" if unit else name for name, unit in pairs]
            top += 1
        decimal = _decimal([line for line in lines[top + 1 :] if not _COMMENT.match(line)], delimiter)
    except csv.Error as error:
        raise ValueError(f"not a valid table: {error}") from None
    body = "".join(text.split("\n", top + 1)[top + 1 :])
    body = _COMMENT.sub("", body) if "#" in body or "```" in body else body
    return Table(names, _parsed(body, top + 1, delimiter, len(names), decimal), decimal)
