"""Every state that the lab has been in. Entries are only ever added."""

import json
import zlib
from dataclasses import dataclass
from typing import TypeAlias

from labctl_data.database import Database, timestamp
from labctl_data.errors import BadInput

Summary: TypeAlias = dict[str, float | str]


@dataclass(frozen=True)
class Entry:
    """`summary` has the state's headline values, so that they can be shown without loading it."""

    id: int
    saved_at: str
    routine: str
    summary: Summary


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, routine: str, summary: Summary, state_json: str) -> None:
        row = (timestamp(), routine, json.dumps(summary), zlib.compress(state_json.encode(), 3))
        with self._database.transaction() as db:
            db.execute("INSERT INTO states VALUES (NULL, ?, ?, ?, ?)", row)

    def entries(self, last: int = -1) -> list[Entry]:
        """All entries, or the `last` few, oldest first."""
        with self._database.transaction() as db:
            rows = db.execute("SELECT id, saved_at, routine, summary FROM states ORDER BY id DESC LIMIT ?", (last,))
            return [Entry(id, at, routine, json.loads(summary)) for id, at, routine, summary in rows][::-1]

    def latest_state(self) -> bytes:
        with self._database.transaction() as db:
            return zlib.decompress(db.execute("SELECT state FROM states ORDER BY id DESC LIMIT 1").fetchone()[0])

    def state(self, entry: int) -> bytes:
        with self._database.transaction() as db:
            ((stored,),) = db.execute("SELECT state FROM states WHERE id = ?", (entry,))
        return zlib.decompress(stored)

    def restore(self, entry: int | None) -> None:
        """Add a copy of an earlier entry, by default of the one before the latest."""
        with self._database.transaction() as db:
            (latest,) = db.execute("SELECT MAX(id) FROM states").fetchone()
            if entry is None and latest == 1:
                raise BadInput("there is nothing to roll back: the lab is as it was created")
            entry = latest - 1 if entry is None else entry
            if not 1 <= entry <= latest:
                raise BadInput(f"the history has entries 1 to {latest}, and no entry {entry}")
            copy = "INSERT INTO states SELECT NULL, ?, ?, summary, state FROM states WHERE id = ?"
            db.execute(copy, (timestamp(), f"rollback to {entry}", entry))
