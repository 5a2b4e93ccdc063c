"""Station files, and a rack from outside the package."""

import importlib.resources
import sys

import numpy as np
import pytest

from labctl import BadInput, JobFailed, Lab
from labctl_drivers.racks.rack import Load
from labctl_drivers.racks.splitting import split


def example(rack):
    return importlib.resources.files("labctl_drivers.racks").joinpath(rack, "station.yaml").read_text("utf-8")


def init(tmp_path, text, **options):
    (tmp_path / "station.yaml").write_text(text, "utf-8", newline="")
    return Lab.init(tmp_path / "lab", "qcodes", station=tmp_path / "station.yaml", **options)


@pytest.mark.parametrize("rack", ["qblox", "awg"])
def test_an_example_as_windows_saves_it_makes_a_lab_that_wants_a_bring_up(tmp_path, rack):
    lab = init(tmp_path, "\ufeff" + example(rack).replace("\n", "\r\n").replace("rack: ", "rack:\xa0"))
    assert (lab.status().device, lab.status().drift) == ("qcodes", "rough")
    assert lab.dry_run(Lab.bringup).sent
    with pytest.raises(JobFailed, match="run `labctl bringup` first"):
        lab.dry_run(Lab.tune)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("wiring:", "wirng:", "needs a section named wiring"),
        ("rack: awg", "rack: tek", "wiring.rack must be"),
        ("rack: awg", "rack: os:system", "not a subclass of Rack"),
        ("timeout_s: 10", "timeout: 10", "timeout: unknown key"),
        ("timeout_s: 10", "timeout_s: 10\n  timeout_s: 20", "duplicate key"),
        ("timeout_s: 10", "timeout_s: [10", "not valid YAML in line"),
        ("lo_ghz: 7.0", "lo_ghz: 7.0e9", "readout.lo_ghz"),
        ("lo_ghz: 7.0", "lo_ghz: 7,0", "readout.lo_ghz"),
        ("limit_v: 0.3", "limit_v: 0.1", "beyond limit_v"),
        ("parameter: dc.voltage", "parameter: dac.voltage", "on no instrument"),
        ("    address: TCPIP0::192.0.2.14", "    adress: TCPIP0::192.0.2.14", "adress"),
        ("qcodes.instrument_drivers.yokogawa.YokogawaGS200", "os.system", "not a subclass of Instrument"),
        ("YokogawaGS200\n", "YokogawaGS200\n    parameters: {voltage: {initial_value: 1}}\n", "would jump"),
        (
            "YokogawaGS200\n",
            "YokogawaGS200\n    add_parameters: {v: {source: voltage, initial_value: 1}}\n",
            "would jump",
        ),
        ("YokogawaGS200\n", "YokogawaGS200\n    parameters: {voltage: {limit: [0, 1]}}\n", "limit"),
    ],
)
def test_a_mistake_is_refused_by_name_and_creates_nothing(tmp_path, old, new, cause):
    assert old in example("awg")
    with pytest.raises(BadInput, match=cause):
        init(tmp_path, example("awg").replace(old, new))
    assert not (tmp_path / "lab").exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("rack: awg", "rack: lab.stowaway:Rack", "lies in the lab's folder"),
        ("rack: awg", "rack: stowaway:Rack", "lies in the lab's folder"),
        ("qcodes.instrument_drivers.yokogawa.YokogawaGS200", "lab.stowaway.Source", "lies in the lab's folder"),
        ("qcodes.instrument_drivers.yokogawa.YokogawaGS200", "unittest.__main__.main", "it is a program"),
        (r"C:\WINDOWS\System32\ATSApi.dll", "lab/stowaway.py", "dll_path lies in the lab's folder"),
        ("YokogawaGS200\n", "YokogawaGS200\n    init: {visalib: lab/stowaway.py@ivi}\n", "visalib lies in"),
        ("timeout_s: 10", "timeout_s: !!python/object/apply:os.mkdir [ran]", "not valid YAML"),
    ],
)
def test_a_lab_s_station_file_runs_no_code_from_the_lab(tmp_path, monkeypatch, old, new, cause):
    """As in a notebook, Python looks for modules in the working folder."""
    lab = init(tmp_path, example("awg"))
    (lab.path / "station.yaml").write_text(example("awg").replace(old, new), "utf-8")
    (lab.path / "stowaway.py").write_text("open('ran', 'w').close()")
    monkeypatch.chdir(tmp_path)
    for folder in (tmp_path, lab.path):
        monkeypatch.syspath_prepend(folder)
    with pytest.raises(BadInput, match=cause):
        lab.dry_run(Lab.bringup)
    assert not (tmp_path / "ran").exists()


def test_aliases_count_towards_the_limit_on_a_file_s_size(tmp_path):
    nested = "".join(f"a{k + 1}: &a{k + 1} [{f'*a{k}, ' * 10}]\n" for k in range(12))
    with pytest.raises(BadInput, match="aliases written out, it is larger than the limit"):
        init(tmp_path, f"a0: &a0 {'x' * 1000}\n{nested}{example('awg')}")


def test_a_missing_library_is_named_with_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "qblox_instruments", None)
    with pytest.raises(JobFailed, match=r"qblox_instruments is not installed.*pip install .*\[qblox\]"):
        init(tmp_path, example("qblox"))


def test_splitting_keeps_every_shot_in_order_and_within_every_memory():
    rng, capacity = np.random.default_rng(0), {"steps": 50, "samples": 40, "bins": 100}
    for _ in range(200):
        sizes = rng.integers(1, 14, 6)
        loads = [
            Load({"steps": rng.integers(51)}, {"bins": rng.integers(1, 4)}, {("samples", k): sizes[k] for k in keys})
            for keys in rng.integers(6, size=(rng.integers(1, 12), 3))
        ]
        shots = rng.integers(1, 300, len(loads))
        uploads = list(split(list(zip(range(len(loads)), loads, shots, strict=True)), capacity))
        assert [k for upload in uploads for k, n in upload for _ in range(n)] == np.repeat(
            range(len(loads)), shots
        ).tolist()
        for upload in uploads:
            assert sum(loads[k].own["steps"] for k, _ in upload) <= 50
            assert sum(loads[k].each_shot["bins"] * n for k, n in upload) <= 100
            assert sum({key: size for k, _ in upload for key, size in loads[k].shared.items()}.values()) <= 40


def test_a_program_that_no_upload_holds_is_refused_by_its_memory():
    with pytest.raises(BadInput, match="needs 51 steps, and the rack holds 50"):
        list(split([(0, Load({"steps": 51}, {}, {}), 1)], {"steps": 50, "bins": 5}))
