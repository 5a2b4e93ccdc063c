import json
import subprocess
import sys

import filelock
import pytest


def test_the_main_job_runs_from_an_empty_folder(cli, tmp_path):
    shown = cli("deploy", "--policy", "ibis", cwd=tmp_path).stdout
    assert all(words in shown for words in ("predicted error", "shots", "lab.sqlite"))
    account = json.loads(cli("ledger", "--json", cwd=tmp_path).stdout)
    assert 0 < account["total_shots"] <= 10_000 and account["total_batches"] <= 14
    cli("export", "gate.json", cwd=tmp_path)
    found = json.loads(cli("simulate", "gate.json", "--truth", "lab/truth.json", "--json", cwd=tmp_path).stdout)
    assert found["total_error"] < 0.03


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("deploy --policy emu", "policy must be one of ibis"),
        ("deploy --duration nan", "duration"),
        ("deploy --duration 1e-7", "duration"),
        ("deploy --lab elsewhere", "no lab in elsewhere"),
        ("tune --target -1", "target"),
        ("deploy --colour", "--colour"),
        ("init .", "exists already"),
        ("init new --budget -5", "budget"),
        ("status", "no lab"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(cli, tmp_path, words, cause):
    done = cli(*words.split(), "--json", status=2, cwd=tmp_path)
    assert cause in done.stderr and done.stderr.count("\n") == 1
    assert cause in json.loads(done.stdout)["failure"]
    assert not list(tmp_path.iterdir())


def test_a_budget_that_is_too_small_exits_1_and_says_how_much_was_needed(cli, tmp_path):
    cli("init", "lab", "--budget", 10, cwd=tmp_path)
    assert "shots for its next batch" in cli("calibrate", status=1, cwd=tmp_path).stderr
    assert json.loads(cli("ledger", "--json", cwd=tmp_path).stdout)["total_shots"] == 0


def test_one_writer_at_a_time_while_readers_go_on(cli, tuned):
    with filelock.FileLock(tuned.path / "writer.lock"):
        assert "another command" in cli("calibrate", "--lab", tuned.path, status=1).stderr
        for command in ("status", "ledger", "history"):
            assert "sqrt" in (shown := cli(command, "--lab", tuned.path).stdout) or "refine" in shown


def test_a_folder_name_stays_text(cli, tmp_path):
    assert "[bold]x" in cli("init", "[bold]x", cwd=tmp_path).stdout


@pytest.mark.parametrize("word", ["--help", "status", "ledger"])
def test_reading_a_lab_imports_no_heavy_library(tuned, word):
    command = [sys.executable, "-X", "importtime", "-m", "labctl", word]
    imported = subprocess.run(command, cwd=tuned.path.parent, capture_output=True, text=True, check=True).stderr
    assert "labctl_data.ledger" in imported and not any(f" {name}" in imported for name in ("jax", "qcodes", "numpy"))
