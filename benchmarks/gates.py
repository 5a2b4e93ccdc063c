"""The errors and shots of `deploy` or `tune` on drifted chips, scored on their true values.

    python benchmarks/gates.py deploy|tune [--device D] [--drift P] [--gate G] [--duration NS] [--chip FILE]
        [--policy NAME] [--reflection A] [--chips N] [--seed N]

`growth` is the factor on the total error when the flux offset then moves by 0.2 mΦ0, the worse way.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

import labctl
from labctl_drivers.backends.fridge import Simulation
from labctl_models.scoring import score

COLUMNS = ("free_z", "coherent", "repeated", "total", "predicted", "growth", "ns", "shots", "batches")


def one_chip(args, folder, seed):
    lab = labctl.Lab.init(folder / "lab", args.device, chip=args.chip, drift=args.drift, seed=seed, quiet=True)
    path = lab.path / "simulator.json"
    simulation = Simulation.model_validate_json(path.read_text()).replace(reflection_amplitude=args.reflection)
    path.write_text(simulation.model_dump_json())
    made = lab.tune(args.gate) if args.command == "tune" else lab.deploy(args.policy, args.gate, args.duration)
    chip = lab.state.drift.design.updated(json.loads((lab.path / "truth.json").read_text()))
    gate = lab.state.gate().gate
    gate = gate.model_copy(update={"predistortion": simulation.reflected(gate.predistortion, chip.sample_rate_gsps)})
    real = score(gate, chip)
    moved = max(score(gate, chip.biased(step)).total_error for step in (-2e-4, 2e-4))
    errors = real.free_z_error, real.coherent_error, real.repeated_error, real.total_error, made.predicted_error
    return *errors, moved / real.total_error, made.duration_ns, made.shots, made.batches


def show(label, values):
    print(f"{label:<7}", *(f"{value:10.4g}" for value in values), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=("deploy", "tune"))
    for option, default in {"device": "jackal", "drift": "hidden", "gate": "sqrt_iswap", "chip": None}.items():
        parser.add_argument(f"--{option}", default=default)
    for option, default in {"duration": None, "chips": 24, "seed": 3000}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    parser.add_argument("--policy", default="ibis")
    parser.add_argument("--reflection", type=float, default=0.0)
    args, rows = parser.parse_args(), []
    print(f"{'chip':<7}", *(f"{name:>10}" for name in COLUMNS))
    for number in range(args.chips):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(one_chip(args, Path(folder), args.seed + number))
        show(number + 1, rows[-1])
    show("median", np.median(rows, axis=0))
    show("worst", np.max(rows, axis=0))


if __name__ == "__main__":
    main()
