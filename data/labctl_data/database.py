"""The SQLite file that holds a lab's settings, ledger and history."""

import contextlib
import datetime
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from labctl_data.errors import BadInput, JobFailed

FORMAT_VERSION = 1
_SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE lab (device TEXT NOT NULL, drift TEXT NOT NULL, budget_shots INTEGER);
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, charged_at TEXT NOT NULL, routine TEXT NOT NULL,
    programs INTEGER NOT NULL, shots INTEGER NOT NULL, device_time_s REAL NOT NULL
);
CREATE TABLE states (
    id INTEGER PRIMARY KEY, saved_at TEXT NOT NULL, routine TEXT NOT NULL, summary TEXT NOT NULL, state BLOB NOT NULL
);
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, logged_at TEXT NOT NULL, clock_s REAL NOT NULL, gate TEXT NOT NULL, target REAL NOT NULL,
    found_error REAL NOT NULL, error REAL NOT NULL, shots INTEGER NOT NULL, action TEXT NOT NULL, reason TEXT NOT NULL,
    history_entry INTEGER NOT NULL
);
"""


def timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self.transaction() as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version != FORMAT_VERSION:
                raise BadInput(f"{path} has format version {version}, and this labctl reads {FORMAT_VERSION}")
            if not (settings := db.execute("SELECT device, drift FROM lab").fetchone()):
                raise JobFailed(f"{path} is damaged: it has lost the lab's settings")
            self.device, self.drift = settings

    @classmethod
    def create(cls, path: Path, device: str, drift: str) -> "Database":
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            db.executescript(_SCHEMA)
            db.execute("INSERT INTO lab VALUES (?, ?, NULL)", (device, drift))
        return cls(path)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self.path, timeout=30)) as db, db:
                yield db
        except sqlite3.DatabaseError as error:
            raise JobFailed(f"{self.path}: {error}") from error
