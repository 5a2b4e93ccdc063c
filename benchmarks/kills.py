"""Cut a short `tune` off at random moments, again and again on one lab, and check the lab after each.

    python benchmarks/kills.py kill --times 100
    python benchmarks/kills.py interrupt|full|rival --times 10

The qubit steps between runs, so that each calibrates and deploys anew. `full` lets no file grow past a random size,
and `rival` starts a second tune beside the first.
"""

import argparse
import collections
import json
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from labctl import Lab
from labctl.reporting.archive import Archive
from labctl_models.scoring import score

TARGET = 0.01


def start(lab, **options):
    command = [sys.executable, "-m", "labctl", "tune", "--target", str(TARGET), "--lab", lab, "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def signalled(number):
    def run(lab, moment_s, rng):
        process = start(lab)
        time.sleep(moment_s)
        process.send_signal(number)
        return [process]

    return run


def full(lab, moment_s, rng):
    size = int(rng.uniform(0, 1.2) * (lab / "lab.sqlite").stat().st_size)
    return [start(lab, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)))]


def rival(lab, moment_s, rng):
    first = start(lab)
    time.sleep(moment_s / 2)
    return [first, start(lab)]


def check(path, stored_before, cut_off):
    """Returns the runs that are stored now."""
    lab = Lab(path)
    archive, account = Archive(lab), lab.ledger()
    played = json.loads((path / "simulator.json").read_text())["batches"]
    assert played <= account.total_batches, "a batch was played that the ledger lacks"
    assert archive.runs[: len(stored_before)] == stored_before, "a stored batch was lost"
    assert played - cut_off <= len(archive.runs) == len(list((path / "shots").glob("*.zarr"))) <= played
    for run in archive.runs[len(stored_before) :]:
        assert sum(map(len, archive.load(run.run)[2])) == run.shots, "a stored batch is not whole"
    truth = lab.state.drift.design.updated(json.loads((path / "truth.json").read_text()))
    assert score(lab.state.gate().gate, truth).total_error < 2 * TARGET, "no good gate stands"
    return archive.runs


def main():
    ways = {"kill": signalled(signal.SIGKILL), "interrupt": signalled(signal.SIGINT), "full": full, "rival": rival}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("way", choices=ways)
    parser.add_argument("--times", type=int, default=10)
    args, rng, statuses = parser.parse_args(), np.random.default_rng(0), collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        Lab.init(path := Path(folder, "lab"), seed=1)
        began = time.perf_counter()
        assert start(path).wait() == 0
        whole_s, runs, truth = time.perf_counter() - began, [], json.loads((path / "truth.json").read_text())
        for done in range(1, args.times + 1):
            (path / "truth.json").write_text(json.dumps(truth | {"q1_ghz": truth["q1_ghz"] + 1.5e-4 * (done % 3)}))
            for process in ways[args.way](path, rng.uniform(0.3, 1) * whole_s, rng):
                assert "Traceback" not in (said := process.communicate()[1]), said
                statuses[process.returncode] += 1
            runs = check(path, runs, done)
        assert start(path).wait() == 0, "the next run does not go on"
        runs = check(path, runs, args.times)
        print(f"The lab was sound each time. Exit statuses: {dict(statuses)}.")
        print(f"{len(runs)} batches are stored, of {Lab(path).ledger().total_batches} charged.")


if __name__ == "__main__":
    main()
