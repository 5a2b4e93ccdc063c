"""Cut a short `tune` off again and again on one lab, each time while it writes, and check the lab after each.

    python benchmarks/kills.py kill --times 100
    python benchmarks/kills.py interrupt|full|rival --times 10

The command tells this script through a pipe what it plays and stores, and the lab is checked against that. Each cut
comes at a random moment of a random write to the ledger, the simulator's state, the raw shots or the history. `full`
lets no file grow from then on, and `rival` starts a second tune. Linux only.
"""

import argparse
import collections
import contextlib
import hashlib
import itertools
import json
import multiprocessing
import os
import resource
import signal
import sqlite3
import sys
import tempfile
import time
import zlib
from pathlib import Path

import jax
import numpy as np

from labctl import Lab, cli, simulated_lab
from labctl_data import shots
from labctl_data.history import History
from labctl_data.ledger import Ledger
from labctl_drivers.backends.fridge import Fridge
from labctl_models.scoring import score

TARGET, PATIENCE_S = 0.01, 300
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["labctl.cli", "labctl.lab"])  # the imports are done once


def digest(*parts):
    return hashlib.sha256(b"".join(part.encode() if isinstance(part, str) else part for part in parts)).hexdigest()


def shots_digest(iq_v):
    return digest(*(points.tobytes() for points in iq_v))


WATCHED = {
    "ledger": (Ledger, "charge", lambda *_: None),
    "play": (Fridge, "play", lambda _, programs: sum(program.shots for program in programs)),
    "simulator": (simulated_lab, "_write", lambda *_: None),
    "shots": (shots, "save", lambda _, batch, iq_v, __: (batch, shots_digest(iq_v))),
    "history": (History, "add", lambda _, __, ___, state: digest(state)),
}
WRITES = "ledger", "simulator", "shots", "history"


def tune(lab, pipe):
    """The command, in a process of its own."""

    def watch(kind, owner, name, about):
        real = getattr(owner, name)

        def telling(*arguments):
            pipe.send(("begun", kind, about(*arguments)))
            began = time.perf_counter()
            result = real(*arguments)
            pipe.send(("done", kind, time.perf_counter() - began))
            return result

        setattr(owner, name, telling)

    multiprocessing.set_start_method("fork", force=True)  # or a kill leaves the named lock of Zarr's compressor behind
    for kind, target in WATCHED.items():
        watch(kind, *target)
    if (lab / "shots").exists():  # only the first run adds to the cache of compiled code, which is not on trial
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 1e9)
    sys.argv, sys.stdout = ["labctl", "tune", "--target", str(TARGET), "--lab", str(lab)], Said(pipe)
    sys.stderr = sys.stdout
    cli.main()


class Said:
    """The command's output, which must get out on a full disk too."""

    def __init__(self, pipe):
        self.write, self.flush = lambda text: pipe.send(("said", None, text)), lambda: None


class Run:
    """What one command has begun and done, by kind."""

    def __init__(self, lab):
        self.begun, self.done, self.said = collections.defaultdict(list), collections.defaultdict(list), ""
        self.pipe, theirs = FORKS.Pipe(duplex=False)
        self.process = FORKS.Process(target=tune, args=(lab, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def until(self, kind=None, count=1):
        """Whether it has begun so many of this kind, before it ended."""
        while len(self.begun[kind]) < count:
            assert self.pipe.poll(PATIENCE_S), "the command hangs"
            try:
                what, of, about = self.pipe.recv()
            except EOFError:
                self.process.join()
                assert "Traceback" not in self.said, self.said
                return False
            if what == "said":
                self.said += about
            else:
                getattr(self, what)[of].append(about)
        return True


def signalled(number):
    return lambda lab, run, rng: os.kill(run.process.pid, number)


def full(lab, run, rng):
    size = int(rng.choice([0, 500, 20_000, (lab / "lab.sqlite").stat().st_size]))
    resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (size, size))


WAYS = {
    "kill": (signalled(signal.SIGKILL), {-9}),
    "interrupt": (signalled(signal.SIGINT), {130}),
    "full": (full, {1}),
    "rival": (lambda lab, run, rng: Run(lab), {1}),
}


class Witness:
    """What the lab must hold, from what the commands told."""

    def __init__(self, path):
        self.path, self.played_shots, self.batches = path, 0, {}
        self.states = self.stored_states()

    def stored_states(self):
        with contextlib.closing(sqlite3.connect(self.path / "lab.sqlite")) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            return [digest(zlib.decompress(state)) for (state,) in db.execute("SELECT state FROM states ORDER BY id")]

    def check(self, runs):
        lab, folder = Lab(self.path), self.path / "shots"
        self.played_shots += sum(sum(run.begun["play"]) for run in runs)
        assert lab.ledger().total_shots >= self.played_shots, "shots were played that the ledger lacks"

        for run in runs:
            for number, (batch, content) in enumerate(run.begun["shots"]):
                assert batch not in self.batches, "a batch's number was given twice"
                finished = number < len(run.done["shots"]) or run.process.exitcode == 130
                if finished or shots.store(folder, batch).exists():
                    assert shots_digest(shots.load(folder, batch)[0]) == content, "a batch is not whole"
                    self.batches[batch] = content
        stored = sorted(folder.glob("[!.]*"))
        assert stored == [shots.store(folder, batch) for batch in sorted(self.batches)], "a batch is lost, or doubled"
        assert len(set(self.batches.values())) == len(self.batches), "a batch is doubled"
        assert max(self.batches) <= lab.ledger().total_batches

        states, begun = self.stored_states(), [state for run in runs for state in run.begun["history"]]
        finished = sum(len(run.done["history"]) for run in runs)
        assert states in (self.states + begun[:finished], self.states + begun), "the history is not what was stored"
        self.states = states
        truth = simulated_lab.fridge(self.path, lab.state.drift.design).chip
        assert score(lab.state.gate().gate, truth).total_error < 2 * TARGET, "no good gate stands"

    def check_all_again(self):
        for batch, content in self.batches.items():
            assert shots_digest(shots.load(self.path / "shots", batch)[0]) == content, "a batch has changed"
        assert not list(self.path.rglob(".staging*")), "a draft was left behind"


def move_a_qubit(path, step_ghz):
    """So that the next tune calibrates and deploys anew."""
    truth = json.loads((path / "truth.json").read_text())
    (path / "truth.json").write_text(json.dumps(truth | {"q1_ghz": truth["q1_ghz"] + step_ghz}))


def whole_run(path, witness):
    (run := Run(path)).until()
    assert run.process.exitcode == 0, f"the next run does not go on: {run.said}"
    witness.check([run])
    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("way", choices=WAYS)
    parser.add_argument("--times", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args, cuts, inside, ended = parser.parse_args(), collections.Counter(), 0, 0
    (cut, statuses), rng = WAYS[args.way], np.random.default_rng(args.seed)
    with tempfile.TemporaryDirectory() as folder:
        Lab.init(path := Path(folder, "lab"), drift="seen", seed=1 + args.seed)
        witness = Witness(path)
        usual_s = {kind: np.median(times_s) for kind, times_s in whole_run(path, witness).done.items()}
        steps_ghz = itertools.cycle([3e-4, -3e-4])
        move_a_qubit(path, next(steps_ghz))
        while cuts.total() < args.times:
            run, kind, rival = Run(path), rng.choice(WRITES), None
            if run.until(kind, rng.geometric(0.5)):
                time.sleep(rng.uniform(0, 1.1) * usual_s[kind])
                rival = cut(path, run, rng)
            runs = [run, rival] if rival else [run]
            for one in runs:
                one.until()
            witness.check(runs)
            if failed := [one for one in runs if one.process.exitcode]:
                assert len(failed) == 1 and failed[0].process.exitcode in statuses, failed[0].said
                assert args.way == "kill" or failed[0].said.count("\n") == 1, failed[0].said
                assert args.way != "rival" or "another command" in failed[0].said, failed[0].said
                cuts[str(kind)] += 1
                inside += any(len(run.begun[write]) > len(run.done[write]) for write in WRITES)
            if len(failed) < len(runs):
                ended += 1
                move_a_qubit(path, next(steps_ghz))
        whole_run(path, witness)
        witness.check_all_again()
        print(f"The lab was sound after each of {cuts.total()} cuts, {dict(cuts)}; {inside} left a write unfinished.")
        print(f"{ended + 2} runs went to their end. The history has {len(witness.states)} states.")
        print(f"{len(witness.batches)} batches are stored, of {Lab(path).ledger().total_batches} charged.")


if __name__ == "__main__":
    main()
