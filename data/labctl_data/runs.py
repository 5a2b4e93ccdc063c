"""The runs of a lab: the batches in its ledger whose shots are stored."""

from dataclasses import dataclass
from pathlib import Path

from labctl_data import shots
from labctl_data.database import Database


@dataclass(frozen=True)
class Run:
    run: int
    charged_at: str
    routine: str
    programs: int
    shots: int


def stored_runs(database: Database, folder: Path) -> list[Run]:
    """Oldest first. A batch that was charged and then cut off has no shots, and is no run."""
    with database.transaction() as db:
        rows = db.execute("SELECT id, charged_at, routine, programs, shots FROM batches ORDER BY id").fetchall()
    return [Run(*row) for row in rows if shots.store(folder, row[0]).exists()]
