"""Compiled code is kept: between values within a process, and between processes."""

import os
import subprocess
import sys

import jax

from labctl import Lab
from labctl_models import JACKAL, gate_error


def test_other_values_compile_nothing(tmp_path, caplog):
    def work(name, **design):
        lab = Lab.init(tmp_path / name, chip=design, seed=len(name), quiet=True)
        lab.calibrate()
        gate_error(JACKAL.replace(**design), [design["q1_ghz"] / 50] * 24)

    work("first", q1_ghz=4.16, g2_ghz=0.07)
    jax.config.update("jax_log_compiles", True)  # for all threads, as the context manager would not
    try:
        work("another", q1_ghz=4.19, g2_ghz=0.075)
        jax.jit(lambda canary: canary)(1)
    finally:
        jax.config.update("jax_log_compiles", False)
    assert [line.split()[1] for line in caplog.messages if line.startswith("Compiling")] == ["jit(<lambda>)"]


def test_a_later_process_loads_what_was_compiled_and_replaces_an_entry_that_was_cut_short(tmp_path):
    def run():
        code = "import labctl.cache, jax; print(jax.jit(lambda x: 2 * x)(21))"
        environment = os.environ | {"LABCTL_CACHE": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
        assert (done.stdout, done.stderr) == ("42\n", "")
        return {entry: entry.stat().st_mtime_ns for entry in (tmp_path / "compiled").iterdir()}

    (entry,) = written = run()
    assert run() == written
    entry.write_bytes((whole := entry.read_bytes())[:100])
    run()
    assert entry.stat().st_size > len(whole) / 2
