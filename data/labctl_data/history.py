"""Every state that the lab has been in. Entries are only ever added."""

import json
import operator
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
            try:
                return [Entry(id, at, routine, dict(json.loads(summary))) for id, at, routine, summary in rows][::-1]
            except (ValueError, TypeError) as error:
                raise self._database.damaged("a summary in its history cannot be read") from error

    def latest(self) -> Entry:
        if not (entries := self.entries(last=1)):
            raise self._database.damaged("it has lost the lab's history")
        return entries[0]

    def latest_state(self) -> bytes:
        return self.state(self.latest().id)

    def state(self, entry: int) -> bytes:
        with self._database.transaction() as db:
            ((stored,),) = db.execute("SELECT state FROM states WHERE id = ?", (entry,))
        return zlib.decompress(stored)

    def restore(self, entry: int | None) -> None:
        """Add a copy of an earlier entry, by default of the one before the latest."""
        latest = self.latest().id
        if entry is None and latest == 1:
            raise BadInput("there is nothing to roll back: the lab is as it was created")
        entry = latest - 1 if entry is None else operator.index(entry)
        copy = "INSERT INTO states SELECT NULL, ?, ?, summary, state FROM states WHERE id = ?"
        with self._database.transaction() as db:
            if not (1 <= entry <= latest and db.execute(copy, (timestamp(), f"rollback to {entry}", entry)).rowcount):
                raise BadInput(f"the history has entries 1 to {latest}, and no entry {entry}")
