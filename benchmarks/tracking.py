"""track against never retuning and against the best fixed timer, on the same wandering chips.

    python benchmarks/tracking.py day --chips 6      # shots per hour on target
    python benchmarks/tracking.py step --chips 4     # after a step of 1 mΦ0 and 300 kHz
    python benchmarks/tracking.py still --chips 2    # a day with no drift
    python benchmarks/tracking.py long               # time and memory over ten days, at twice the fresh error

True errors are scored here, for every minute, from the chip's own log and the gate that was current then.
"""

import argparse
import json
import os
import resource
import shutil
import tempfile
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from labctl import Lab
from labctl.reporting.archive import Archive
from labctl_models.forward import repeated
from labctl_models.scoring import errors, responses

MARGIN, SHARE = 1.3, 0.95


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def true_chip(lab):
    return lab.state.drift.design.updated(json.loads((lab.path / "truth.json").read_text()))


def true_errors(gate, chips):
    return errors(gate, responses(gate, chips)).total


def true_error(lab):
    return true_errors(lab.state.gate().gate, repeated(true_chip(lab)))[0]


def tuned_lab(path, seed, wander, drift):
    lab = Lab.init(path, seed=seed, wander=wander, drift=drift, quiet=True)
    if wander:
        edit(path / "simulator.json", lambda simulation: simulation["wander"].update(t1_spread=0))
    shots = lab.tune().shots
    return lab, shots, true_error(lab)


def logged(lab):
    """The clock of each logged minute, and a function that picks those minutes' chips."""
    log = [json.loads(line) for line in (lab.path / "wander.jsonl").read_text().splitlines()]
    columns = {key: np.array([row[key] for row in log]) for key in log[0] if key != "levels"}
    clock_s = columns.pop("clock_s")
    design = lab.state.drift.design.replace(levels=log[0]["levels"])
    return clock_s, lambda rows: repeated(
        design.replace(**{key: column[rows] for key, column in columns.items()}), len(clock_s[rows])
    )


def tracked_errors(lab, first_gate):
    (clock_s, chips), archive, decisions = logged(lab), Archive(lab), lab.decisions().rows
    changes = [(0, first_gate)]
    changes += [(d.clock_s, archive.state(d.history_entry).gate().gate) for d in decisions if d.action != "none"]
    current = np.searchsorted([at for at, _ in changes], clock_s, "right") - 1
    return np.concatenate([true_errors(changes[k][1], chips(current == k)) for k in np.unique(current)])


def timer_shares(lab, gate, tuned_on, target, periods):
    """For each period in minutes, the share of the day on target if a tune as good as the first is made that often.

    The first gate meets the logged drift since each retune. That flatters the timer: its readout and pulses never age.
    """
    clock_s, chips = logged(lab)
    minutes, day = np.arange(len(clock_s)), chips(slice(None))
    keys = "q1_ghz", "q2_ghz", "flux_offset_phi0", "flux_gain"
    for period in periods:
        since = {key: getattr(day, key) - getattr(day, key)[minutes // period * period] for key in keys}
        drifted = repeated(tuned_on.replace(**{key: getattr(tuned_on, key) + since[key] for key in keys}), len(minutes))
        yield np.mean(true_errors(gate, drifted) <= target)


def day(folder, args):
    periods, rows, timers = np.array([5, 8, 12, 16, 20, 25, 30, 40, 50, 60, 90, 120]), [], []
    print("chip  on target  own estimate  shots  checks  never retuned  first tune  later tune  actions")
    for seed in range(args.seed, args.seed + args.chips):
        lab, tune_shots, fresh = tuned_lab(folder / str(seed), seed, True, args.drift)
        gate, chip, target = lab.state.gate().gate, true_chip(lab), MARGIN * fresh
        timed = Lab(shutil.copytree(lab.path, folder / f"timed{seed}"), quiet=True)
        with timed.device() as device:
            device.wait(1800)
        retune_shots = timed.tune().shots
        tracked = lab.track(args.hours, target)
        share, never = (
            np.mean(found <= target)
            for found in (tracked_errors(lab, gate), true_errors(gate, logged(lab)[1](slice(None))))
        )
        rows.append(
            [
                share,
                tracked.hours_on_target / args.hours,
                tracked.shots,
                tracked.checks,
                never,
                tune_shots,
                retune_shots,
            ]
        )
        timers.append(list(timer_shares(lab, gate, chip, target, periods)))
        print(seed, *(f"{value:9.5g}" for value in rows[-1]), tracked.actions, flush=True)
    mean, shares = np.mean(rows, 0), np.mean(timers, 0)
    print("mean", *(f"{value:9.5g}" for value in mean))
    print("timer, by minutes:", dict(zip(periods.tolist(), shares.round(3).tolist(), strict=True)))
    for wanted in (SHARE, mean[0]):
        period = np.interp(-wanted, -np.minimum.accumulate(shares), periods)
        shots = 60 * args.hours / period * mean[5:]
        print(
            f"{wanted:.1%} on target needs a tune every {period:.0f} min: {shots.round()} shots, "
            f"{(shots / mean[2]).round(1)} times track's"
        )


def step(folder, args):
    print("chip  fresh error  after the step  after track  shots  tune's shots")
    for seed in range(args.seed, args.seed + args.chips):
        lab, tune_shots, fresh = tuned_lab(folder / str(seed), seed, False, args.drift)
        steps = {"flux_offset_phi0": 1e-3 * (-1) ** seed, f"q{1 + seed // 2 % 2}_ghz": 3e-4}
        edit(
            lab.path / "truth.json",
            lambda truth, steps=steps: truth.update({k: truth[k] + v for k, v in steps.items()}),
        )
        spoilt, tracked = true_error(lab), lab.track(0, MARGIN * fresh)
        print(
            seed,
            *(f"{e:.3e}" for e in (fresh, spoilt, true_error(lab))),
            tracked.shots,
            tune_shots,
            tracked.actions,
            flush=True,
        )


def still(folder, args):
    print("chip  fresh error  worst  at the end  shots")
    for seed in range(args.seed, args.seed + args.chips):
        lab, _, fresh = tuned_lab(folder / str(seed), seed, False, args.drift)
        tracked, archive, chip = lab.track(args.hours, MARGIN * fresh), Archive(lab), repeated(true_chip(lab))
        gates = [archive.state(d.history_entry).gate().gate for d in lab.decisions().rows if d.action != "none"]
        worst = max([fresh, *(true_errors(gate, chip)[0] for gate in gates)])
        print(seed, *(f"{e:.3e}" for e in (fresh, worst, true_error(lab))), tracked.shots, tracked.actions, flush=True)


def long(folder, args):
    lab, _, fresh = tuned_lab(folder / "lab", args.seed, True, args.drift)
    gate = lab.state.gate().gate
    print("day  checks  shots  processor seconds a check  peak memory in MB")
    for number in range(1, 11):
        began = time.process_time()
        tracked = lab.track(24, 2 * fresh)
        each_s, peak_mb = (
            (time.process_time() - began) / tracked.checks,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
        )
        print(number, tracked.checks, tracked.shots, f"{each_s:.2f}", f"{peak_mb:.0f}", tracked.actions, flush=True)
    print(f"on target {np.mean(tracked_errors(lab, gate) <= 2 * fresh):.1%}")


def main():
    cases = {case.__name__: case for case in (day, step, still, long)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--chips", type=int, default=6)
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--drift", default="hidden")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the labs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cases[args.case](args.keep or Path(folder), args)


if __name__ == "__main__":
    main()
