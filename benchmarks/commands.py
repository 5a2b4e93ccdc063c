"""The time of every routine and analysis command, beside the time that its shots would take in a lab.

    python benchmarks/commands.py [--only COMMAND ...] [--no-cold] [--no-large]

Each runs on its usual input in three ways: as a process with no compiled code, as a process with it, and in a running
process that has made such a call before. Each way has another chip. Then it runs once on a large input, as a process,
with whatever compiling that needs. The times include simulating the chip.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

# The lab that a command starts from is `init`'s options, or a copy of a tuned one, or none.
TUNED, ROUGH = "tuned", "--drift rough"
CASES = {
    "calibrate": (("", ""), (ROUGH, "")),
    "deploy": (("", ""), ("--device rwa", "")),
    "identify": ((TUNED, ""), (ROUGH, "")),
    "refine": ((TUNED, ""), (TUNED, "--duration 300")),
    "tune": (("", ""), (ROUGH, "")),
    "verify": ((TUNED, ""), (TUNED, "--shots 1000000")),
    "track": ((TUNED, "--once"), (TUNED, "--hours 3")),
    "bringup": (("--drift new", ""), None),
    "run": ((TUNED, "bell.qasm"), (TUNED, "deep.qasm --shots 100000")),
    "export": ((TUNED, "out.json"), (TUNED, "out.qasm")),
    "report": ((TUNED, ""), None),
    "simulate": ((None, "gate.json"), (None, "long.csv --truth levels.json")),
    "fit": ((None, "ramsey 100.csv --no-plot"), (None, "ramsey 1000000.csv --no-plot")),
    "evaluate": ((None, "--policy ibis --grape-chips 0"), (None, "--policy ibis --grape-chips 0 --chips 2000")),
}


def as_process(words, cache):
    """The command's result, seconds and peak memory in GB."""
    start, command = time.perf_counter(), [sys.executable, "-m", "labctl", *words, "--json"]
    environment = os.environ | {"LABCTL_CACHE": str(Path(cache).resolve())}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as child:
        result = json.load(child.stdout)
        peak_kb = os.wait4(child.pid, 0)[2].ru_maxrss
    assert "failure" not in result, (words, result)
    return result, time.perf_counter() - start, peak_kb / 1e6


def as_call(words):
    from labctl.cli import app

    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        app([*words, "--json"], standalone_mode=False)
    return time.perf_counter() - start


def write_inputs(rng):
    Path("bell.qasm").write_text("qubit[2] q; h q[0]; cx q[0], q[1];")
    layers = ("U({}, {}, 0) q[0]; ry({}) q[1]; sqrt_iswap q[0], q[1];".format(*row) for row in rng.random((200, 3)))
    Path("deep.qasm").write_text("qubit[2] q;" + "\n".join(layers))
    Path("levels.json").write_text('{"levels": 5}')
    table = {"delimiter": ",", "comments": ""}
    times_ns = np.arange(10_000) / 10
    np.savetxt("long.csv", np.c_[times_ns, 0.1 * np.sin(times_ns / 7)], header="time_ns,flux_phi0", **table)
    for rows in (100, 1_000_000):
        delays_us = np.linspace(0, 20, rows)
        signal = np.exp(-delays_us / 9) * np.cos(3 * delays_us) + rng.normal(0, 0.05, rows)
        np.savetxt(f"{rows}.csv", np.c_[delays_us, signal], "%.7g", header="delay_us,signal", **table)


def prepared(command, case, seed):
    """The command's words, once its lab stands."""
    lab, options = case
    shutil.rmtree("lab", ignore_errors=True)
    if lab == TUNED:
        shutil.copytree(TUNED, "lab")
    elif lab is not None:
        as_process(["init", "lab", "--seed", str(seed), *lab.split()], "cache")
    return [command, *options.split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--no-cold", action="store_true")
    parser.add_argument("--no-large", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["LABCTL_CACHE"] = str(Path("cache").resolve())
        write_inputs(np.random.default_rng(0))
        as_process(["init", TUNED, "--seed", "900", "--wander"], "cache")
        as_process(["tune", "--lab", TUNED], "cache")
        as_process(["export", "gate.json", "--lab", TUNED], "cache")
        print(
            f"{'seconds':10}", *(f"{name:>7}" for name in ["lab", "cold", "warm", "call", "GB", "| lab", "large", "GB"])
        )
        # The calls have a process of their own, since a child inherits its parent's peak memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as caller:
            for command in args.only:
                usual, large = CASES[command]
                cold_s = np.nan if args.no_cold else as_process(prepared(command, usual, 901), "cold")[1]
                with contextlib.suppress(FileNotFoundError):
                    shutil.copytree("cold", "cache", dirs_exist_ok=True)
                    shutil.rmtree("cold")
                _, call_s = (caller.submit(as_call, prepared(command, usual, seed)).result() for seed in (902, 903))
                result, warm_s, peak_gb = as_process(prepared(command, usual, 903), "cache")
                row = [result.get("device_time_s", np.nan), cold_s, warm_s, call_s, peak_gb]
                if large and not args.no_large:
                    result, *spent = as_process(prepared(command, large, 904), "cache")
                    row += [result.get("device_time_s", np.nan), *spent]
                print(f"{command:10}", *(f"{value:7.2f}" for value in row), flush=True)


if __name__ == "__main__":
    main()
