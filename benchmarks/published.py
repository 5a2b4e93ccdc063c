"""The table of docs/policies.md: RLQuantOpt's published free-Z errors, beside labctl's on 200 chips.

    python benchmarks/published.py

The policies are the shipped ones, but for PPO, which is trained here from four seeds and then kept in the cache.
"""

import labctl

RWA = {"train_on": "rwa", "test_on": "rwa", "drift": "seen"}
JACKAL = {"train_on": "jackal", "test_on": "jackal", "drift": "seen", "duration_ns": 100}
HIDDEN, TENFOLD = {"drift": "hidden"}, {"calibration_error": 10}
UNPREPARED = TENFOLD | {"train_calibration_error": 1}
CASES = (
    ("ibis on `rwa`", "3.7–4.6e-3, 1e4 shots", RWA),
    ("the same, ten times the calibration error", "4.2–5.1e-3", RWA | UNPREPARED),
    ("gecko on `rwa`", "7.5e-3, 2e6 shots", RWA | {"policy": "gecko"}),
    ("robust on `rwa`", "3.2e-2", RWA | {"policy": "robust"}),
    ("ibis on `rwa`, `hidden`", "", RWA | HIDDEN),
    ("gecko on `rwa`, `hidden`", "", RWA | HIDDEN | {"policy": "gecko"}),
    ("ibis on `jackal`", "7.2e-3", JACKAL),
    ("the same, ten times the calibration error", "", JACKAL | UNPREPARED),
    ("the same, trained for that error", "", JACKAL | TENFOLD),
    ("ibis on `jackal`, `hidden`", "7.9e-3", JACKAL | HIDDEN),
    ("the same, ten times the calibration error", "", JACKAL | HIDDEN | UNPREPARED),
    ("the same, trained for that error", "", JACKAL | HIDDEN | TENFOLD),
    ("hippogriff on `jackal`, `hidden`", "toy systems only", JACKAL | HIDDEN | {"policy": "hippogriff"}),
    ("ibis on `simplified`", "1.1e-3", JACKAL | {"train_on": "simplified", "test_on": "simplified"}),
    ("the same, played on `jackal`", "3.7e-2", JACKAL | {"train_on": "simplified"}),
)


def line(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def short(error):
    return f"{error:.1e}".replace("e-0", "e-")


line("Case", "Published", "Median (95 %)", "Worst", "ns", "Shots")
line(*["---"] * 6)
for name, published, options in CASES:
    (row,) = labctl.evaluate(**options, seed=1, grape_chips=0, quiet=True).rows
    median = "{} ({} to {})".format(*map(short, (row.median_free_z_error, *row.median_free_z_error_95)))
    line(name, published, median, short(row.worst_free_z_error), f"{row.duration_ns:g}", f"{row.shots:,}")

runs = labctl.train(device="rwa", drift="seen", duration_ns=50, algo="ppo", seeds=4, quiet=True).rows
errors = sorted(run.median_free_z_error for run in runs)
steps = [f"{run.steps_to_target:,}" if run.steps_to_target else "never" for run in runs]
after = f"{steps[0]} steps on each" if len(set(steps)) == 1 else f"{', '.join(steps)} steps"
found = f"{short(errors[0])} to {short(errors[-1])}; 1e-2 after {after}"
worst = short(max(run.worst_free_z_error for run in runs))
line("ibis on `rwa` by PPO, four seeds", "1e-2 after 0.7–0.85M steps", found, worst, "50", "2,100")
