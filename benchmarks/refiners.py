"""GRAPE from the policy's waveform, GRAPE from random starts and the model-free methods, at equal duration and steps.

    python benchmarks/refiners.py [--chips N] [--steps N] [--step-phi0 X]

A step is one gradient for GRAPE, and one measured candidate for SPSA and CMA-ES. All keep the deployed duration.
GRAPE works on the identified chip, and every result is scored on the true one. With `--step-phi0` the flux offset moves
by so much after the gate is deployed.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import labctl
from labctl_calibration import gate_check
from labctl_models import JACKAL
from labctl_models.scoring import score
from labctl_policies.grape import Grape


def compare(folder, seed, steps, step_phi0):
    lab, rng = labctl.Lab.init(folder / "lab", seed=seed, quiet=True), np.random.default_rng(seed)
    chip = JACKAL.updated(json.loads((lab.path / "truth.json").read_text()))
    lab.deploy()
    chip = chip.biased(step_phi0)
    (lab.path / "truth.json").write_text(json.dumps(chip.values()))
    deployed = lab.state.gate().gate
    yield "deployed", deployed, chip, 0
    for method in ("spsa", "cma"):
        copy = labctl.Lab(shutil.copytree(lab.path, folder / method), quiet=True)
        shots = copy.refine(method=method, batches=steps // 8).shots
        yield method, copy.state.gate().gate, chip, shots
    shots, state = lab.identify().shots, lab.state
    grape = Grape(state.known.mean_chip().biased(state.bias_phi0), deployed.predistortion, deployed.gate, 1.0, rng)
    starts = [("GRAPE, policy", np.array(deployed.flux_phi0))]
    starts += [("GRAPE, random", np.pad(rng.uniform(-0.15, 0.15, len(starts[0][1]) - 3), (0, 3))) for _ in range(5)]
    for name, start in starts:
        gate = gate_check.draft(state, deployed.gate, grape.improve(start, steps).flux_phi0, grape.filter)
        yield name, gate_check.finished(state, gate, name).gate, chip, shots


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chips", type=int, default=4)
    parser.add_argument("--steps", type=int, default=160)
    parser.add_argument("--step-phi0", type=float, default=0.0)
    args, rows = parser.parse_args(), {}
    for seed in range(2000, 2000 + args.chips):
        with tempfile.TemporaryDirectory() as folder:
            for name, gate, chip, shots in compare(Path(folder), seed, args.steps, args.step_phi0):
                found = score(gate, chip)
                rows.setdefault(name, []).append([found.coherent_error, found.total_error, shots])
    print(f"{'median':16}{'coherent':>10}{'total':>10}{'more shots':>12}")
    for name, found in rows.items():
        print("{:16}{:10.2e}{:10.2e}{:12,.0f}".format(name, *np.median(found, axis=0)))


if __name__ == "__main__":
    main()
