"""How long the commands that read a lab take on a short history and on a long one, beside `import jax`.

    python benchmarks/history.py [--entries 10000]

The long history repeats the batches, states and decisions of a deployed gate. They are written, and not played.
"""

import argparse
import contextlib
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from labctl import Lab
from labctl_data import shots
from labctl_models.program import Program, ReadoutPulse

COMMANDS = "--help", "status", "ledger", "history", "history --json", "history --decisions", "rollback"


def lengthen(path, entries):
    with contextlib.closing(sqlite3.connect(path / "lab.sqlite")) as db, db:
        for table in ("batches", "states", "decisions"):
            last, *row = db.execute(f"SELECT * FROM {table} ORDER BY id DESC").fetchone()
            db.executemany(f"INSERT INTO {table} VALUES (NULL{', ?' * len(row)})", [row] * (entries - last))
    for batch in range(1, entries + 1):
        shots.store(path / "shots", batch).mkdir(exist_ok=True)


def process_s(*words, cwd=None):
    """The least processor time of three runs."""

    def once():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *words], cwd=cwd, check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])

    return min(once() for _ in range(3))


def first_batch_s(path):
    """From opening the lab to a stored batch, in a running process."""
    began = time.process_time()
    with Lab(path, quiet=True).device() as device:
        device.run([Program(readout=ReadoutPulse(start_ns=0))])
    return time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=10_000)
    entries = parser.parse_args().entries
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab.init(Path(folder, "short", "lab"), seed=1, budget=10**12, quiet=True)
        lab.deploy()
        lab.track(target=0.01)
        lengthen(long := shutil.copytree(lab.path, Path(folder, "long", "lab")), entries)
        rows = {"a first batch": [min(first_batch_s(path) for _ in range(3)) for path in (lab.path, long)]}
        for words in COMMANDS:
            rows[words] = [process_s("-m", "labctl", *words.split(), cwd=path.parent) for path in (lab.path, long)]
    print(f"{'CPU seconds':<22}{'short':>8}{entries:>8,}")
    for name, (short_s, long_s) in rows.items():
        print(f"{name:<22}{short_s:>8.3f}{long_s:>8.3f}")
    print(f"{'import jax':<22}{process_s('-c', 'import jax'):>8.3f}")


if __name__ == "__main__":
    main()
