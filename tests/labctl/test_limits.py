"""Each limit of docs/commands.md lets its own value pass, and refuses more before any work."""

import json
import tracemalloc

import numpy as np
import pytest

import labctl
from labctl import BadInput
from labctl.qasm import parse
from labctl_models.gate import Gate
from labctl_models.program import FluxPulse, Program, ReadoutPulse

GATE = {"gate": "cz", "sample_rate_gsps": 1, "frame_ghz": [4, 4], "z_before_rad": [0, 0], "z_after_rad": [0, 0]}


@pytest.fixture
def little_memory(kept):
    """The test may take 30 MB, and must leave the lab as it was."""
    before = (kept.path / "lab.sqlite").read_bytes()
    tracemalloc.start()
    yield
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 30e6 and (kept.path / "lab.sqlite").read_bytes() == before


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("deploy --duration 401", "8 to 400"),
        ("refine --duration 1e12", "8 to 400"),
        ("refine --method spsa --batches 10001", "10,000"),
        ("tune --hold 1001", "1,000"),
        ("track --hours 100001", "100,000"),
        ("track --hours inf", "100,000"),
        ("verify --shots 5000001", "5,000,000"),
        ("run circuit.qasm --shots 5000001", "5,000,000"),
        ("budget 2e15", "1,000,000,000,000,000"),
    ],
)
def test_an_option_past_its_limit(command, little_memory, words, limit):
    assert limit in command(*words.split(), status=2).err


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("init new --chip huge.json", "20,000,000"),
        ("init new --calibration huge.json", "20,000,000"),
        ("init new --device qcodes --station huge.yaml", "1,000,000"),
        ("simulate huge.json", "20,000,000"),
        ("simulate huge.csv", "20,000,000"),
        ("deploy --waveform huge.npy", "20,000,000"),
        ("run huge.qasm", "500,000"),
    ],
)
def test_a_file_past_its_limit_is_not_read(command, little_memory, tmp_path, words, limit):
    with (tmp_path / words.split()[-1]).open("wb") as file:
        file.truncate(250_000_000)
    assert f"limit of {limit} bytes" in command(*words.split(), status=2).err


def test_an_array_takes_no_memory_for_samples_that_it_only_claims_or_may_not_have(little_memory, tmp_path):
    with (path := tmp_path / "pulse.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with pytest.raises(BadInput, match=path.name):
        labctl.simulate(path)
    np.save(path, np.zeros(1_000_000, np.int8))
    with pytest.raises(BadInput, match="limit is 100,000"):
        labctl.simulate(path)


def test_a_waveform_s_length_and_a_chip_s_levels(tmp_path):
    assert Gate(**GATE | {"sample_rate_gsps": 50}, flux_phi0=[0.0] * 100_000).duration_ns == 2000
    for rate, samples, limit in [(1, 2001, "2000 ns"), (100, 100_001, "100000")]:
        (path := tmp_path / "gate.json").write_text(
            json.dumps(GATE | {"sample_rate_gsps": rate, "flux_phi0": [0] * samples})
        )
        with pytest.raises(BadInput, match=limit):
            labctl.simulate(path)
    with pytest.raises(BadInput, match="levels is 9, outside 2 to 8"):
        labctl.Lab.init(tmp_path / "lab", chip={"levels": 9})


@pytest.mark.parametrize(
    ("body", "most", "limit"),
    [
        ("for int k in [1:{}] {{ cz q[0], q[1]; }}", 5000, "5,000 two-qubit gates"),
        ("for int k in [1:{}] {{ swap q[0], q[1]; }}", 1666, "5,000 two-qubit gates"),
        ("x q; for int k in [1:{}] {{ delay[1us] q; barrier q; }}", 200, "200 µs"),
        ("x q; delay[{}ns] q;", 200_000, "200 µs"),
        ("x q; for int k in [1:{}000] {{ }}", 49, "50,000 statements"),
    ],
)
def test_a_circuit_s_depth(body, most, limit):
    assert parse("qubit[2] q;" + body.format(most)).operations
    for count in (most + 1, 10**15):
        with pytest.raises(ValueError, match=f"line 1: .*{limit}"):
            parse("qubit[2] q;" + body.format(count))


def test_a_circuit_that_lasts_too_long_with_the_lab_s_gates_costs_no_shots(kept, tmp_path):
    (circuit := tmp_path / "circuit.qasm").write_text("qubit[2] q; delay[198750ns] q; sqrt_iswap q[0], q[1];")
    before = kept.ledger()
    with pytest.raises(BadInput, match="limit is 200000"):
        kept.run(circuit)
    assert kept.ledger() == before


def test_one_s_own_programs(kept, little_memory):
    with pytest.raises(ValueError, match="200000"):
        FluxPulse(start_ns=0, samples_phi0=(0.1,), repeats=10**12)
    long = Program(flux=(FluxPulse(start_ns=0, samples_phi0=(0.1,)),), readout=ReadoutPulse(start_ns=10**12))
    with kept.device() as device:
        for program, limit in [(long, "200000"), (Program(readout=ReadoutPulse(start_ns=0), shots=10**7 + 1), "1e.07")]:
            with pytest.raises(BadInput, match=f"limit is {limit}"):
                device.run([program])
