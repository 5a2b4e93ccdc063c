"""Compare ways to train ibis, over seeds. Every run is scored on the same test chips.

    python benchmarks/training.py focus|noise|ppo [--seeds N] [--workers N] [--out DIR]

With --out, an interrupted comparison goes on where it stopped.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import labctl

SHORT = {"drift": "seen", "duration_ns": 36, "effort": 0.15}
RWA = {"algo": "ppo", "device": "rwa"}
COMPARISONS = {
    "focus": (
        5,
        {
            f"{drift}, {focus}": {"drift": drift, "duration_ns": 36, "effort": 0.5, "focus": focus}
            for drift in ("seen", "hidden")
            for focus in ("even", "resample", "weight")
        },
    ),
    "noise": (10, {noise: SHORT | {"noise": noise} for noise in ("first-order", "density", "trajectories")}),
    "ppo": (
        4,
        {
            "defaults": RWA,
            "seen, 50 ns": RWA | {"drift": "seen", "duration_ns": 50},
            "the same, 66 decisions": RWA | {"drift": "seen", "duration_ns": 50, "decisions": 66},
        },
    ),
}
FIGURES = ("median_free_z_error", "worst_free_z_error", "median_total_error", "training_s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=COMPARISONS)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    seeds, ways = COMPARISONS[args.comparison]
    print(f"{'medians over the seeds':<24}", *(f"{name:>20}" for name in FIGURES), "  above 1e-2  steps to 1e-2")
    with tempfile.TemporaryDirectory() as scratch:
        for name, options in ways.items():
            where = {"out": args.out or scratch, "workers": args.workers, "quiet": True}
            found = labctl.train(**options, seeds=args.seeds or seeds, **where)
            medians = (np.median([getattr(row, figure) for row in found.rows]) for figure in FIGURES)
            steps = [row.steps_to_target for row in found.rows] if args.comparison == "ppo" else ""
            failed = f"{found.failed_runs:>6} of {len(found.rows)}"
            print(f"{name:<24}", *(f"{median:20.3g}" for median in medians), failed, "", steps, flush=True)


if __name__ == "__main__":
    main()
