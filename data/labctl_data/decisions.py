"""What each check of `track` found and did."""

import dataclasses
from dataclasses import dataclass

from labctl_data.database import Database, timestamp


@dataclass(frozen=True)
class Decision:
    """`clock_s` is the device's, at the check's end. `found_error` is the error before the `action`."""

    clock_s: float
    gate: str
    target: float
    found_error: float
    error: float
    shots: int
    action: str
    reason: str
    history_entry: int


class Decisions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, decision: Decision) -> None:
        with self._database.transaction() as db:
            row = (timestamp(), *dataclasses.astuple(decision))
            db.execute("INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def last_target(self, gate: str) -> float | None:
        with self._database.transaction() as db:
            row = db.execute("SELECT target FROM decisions WHERE gate = ? ORDER BY id DESC LIMIT 1", (gate,)).fetchone()
        return float(row[0]) if row else None

    def entries(self, last: int = -1) -> list[Decision]:
        """All decisions, or the `last` few, oldest first."""
        with self._database.transaction() as db:
            rows = db.execute("SELECT * FROM decisions ORDER BY id DESC LIMIT ?", (last,))
            return [Decision(*row[2:]) for row in rows][::-1]
