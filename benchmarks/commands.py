"""Computing time and memory of whole commands, beside the time that their shots would take in a lab.

    python benchmarks/commands.py [--chips N]

Each command runs once to fill the cache of compiled code, and is then timed on other chips, as a new
process and as a call in a running one. The times include simulating the chip.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
import labctl


def as_process(*words):
    """The command's result, seconds and peak memory in GB."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "labctl", *map(str, words), "--json"], stdout=subprocess.PIPE
    ) as child:
        result = json.load(child.stdout)
        peak_kb = os.wait4(child.pid, 0)[2].ru_maxrss
    return result, time.perf_counter() - start, peak_kb / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chips", type=int, default=3)
    seeds = range(900, 901 + parser.parse_args().chips)
    with tempfile.TemporaryDirectory() as folder:
        rows = {}
        for command in ("deploy", "tune"):  # first the processes, since a child inherits its parent's peak memory
            for seed in seeds:
                as_process("init", lab := Path(folder, f"{command}{seed}"), "--seed", seed)
                result, process_s, peak_gb = as_process(command, "--lab", lab)
                rows[command, seed] = [result["shots"], result["device_time_s"], process_s, peak_gb]
        print(f"status: {as_process('status', '--lab', lab)[1]:.2f} s\n")
        for (command, seed), row in rows.items():
            lab = labctl.Lab.init(Path(folder, f"api-{command}{seed}"), seed=seed, quiet=True)
            start = time.perf_counter()
            getattr(lab, command)()
            row.append(time.perf_counter() - start)
    print(f"{'median':8}{'shots':>8}{'lab s':>8}{'process s':>11}{'peak GB':>9}{'call s':>8}")
    for command in ("deploy", "tune"):
        print(
            "{:8}{:8.0f}{:8.1f}{:11.1f}{:9.2f}{:8.1f}".format(
                command, *np.median([rows[command, s] for s in seeds[1:]], 0)
            )
        )


if __name__ == "__main__":
    main()
