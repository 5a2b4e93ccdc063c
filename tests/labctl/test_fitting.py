import json

import numpy as np
import pytest

from labctl import BadInput
from labctl.tables.fitting import fit

DELAYS_NS = np.arange(40) * 250
POINTS = (0.3 + 0.1j) * np.exp(-DELAYS_NS / 2000) + 0.002 * np.random.default_rng(0).normal(size=(40, 2)) @ [1, 1j]


def table(header="delay_ns,i_v,q_v", row=lambda t, z: f"{t},{z.real:.8f},{z.imag:.8f}"):
    return "\n".join([header, *map(row, DELAYS_NS, POINTS.round(6))]) + "\n"


CLEAN = table()


@pytest.fixture
def t1_s(tmp_path):
    def read(content, **options):
        (path := tmp_path / "t1.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return fit("t1", path, **options).t1_s.value

    return read


@pytest.mark.parametrize(
    ("kind", "name", "ranges"),
    [
        ("ramsey", "qibocal_ramsey", {"fringe_hz": (1.243633e6, 1.273633e6), "t2_s": (2.106e-6, 3.158e-6)}),
        ("ramsey", "qibocal_ramsey_aliased", {"fringe_hz": (5.043656e6, 5.073656e6)}),
        ("ramsey", "quantify_ramsey", {"fringe_hz": (164_557, 168_557), "t2_s": (9.387e-6, 11.473e-6)}),
        ("t1", "quantify_t1", {"t1_s": (7.408e-6, 8.024e-6)}),
        ("rabi", "qibocal_rabi", {"pi_amplitude": (0.090, 0.107), "period": (0.2062, 0.2189)}),
        ("iq", "quantify_iq_shots", {"assignment_fidelity": (0.92, 0.945)}),
        ("cryoscope", "qibocal_cryoscope", {"tail_amplitude": (-0.10, -0.055), "tail_ns": (6, 18)}),
        ("flux", "qibocal_qubit_flux", {"sweet_spot": (0.63505, 0.63905), "frequency_hz": (4.773261e9, 4.776261e9)}),
    ],
)
def test_other_labs_files_give_their_own_results(shared, kind, name, ranges):
    found = fit(kind, shared / "measured" / f"{name}.csv")
    for key, (low, high) in ranges.items():
        assert low < getattr(found, key).value < high, key
    assert found.plot().encoded("png").startswith(b"\x89PNG")


def test_the_undersampled_fringe_comes_with_its_aliases(shared):
    found = fit("ramsey", shared / "measured" / "qibocal_ramsey_aliased.csv", detuning_mhz=15)
    assert found.aliases_hz[0] == found.unfolded_hz.value == pytest.approx(14.941e6, abs=15e3)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "# " + CLEAN.replace(",", "   "),
        "T1 of qubit 3, second try\ndrive, 4.9e9\n\n" + CLEAN.upper().replace("\n500", "\n,,\n# a pause\n500"),
        table("Delay (µs);I [mV];Q / V", lambda t, z: f"{t / 1e3};{1e3 * z.real};{z.imag}").encode("cp1252"),
        table("time,real,imag\nns,V,V"),
        table(",Q_V,note,I_V,wait_s,", lambda t, z: f'7,{z.imag},"a, b",{z.real},{t}e-9,'),
        table("delay_ns,i_v,q_v", lambda t, z: f'{t},"{z.real:.6f}","{z.imag:.6f}"'.replace(".", ",")),
        table("delay_ns,magnitude_db,phase_deg", lambda t, z: f"{t},{20 * np.log10(abs(z))},{np.angle(z, True)}"),
        table("delay_ns,i_v,q_v,role", lambda t, z: f"{t},{z.real},{z.imag},Data") + "0,0,0,cal_0\n",
        table("delay_ns;i_v;q_v\nns;-;-", lambda t, z: f"{t:,.1f};{z.real};{z.imag}"),
        CLEAN + "10000,NaN,NaN\n10250,0.1",
        CLEAN + "10000,0.3,0.1\n",
        table("delay_ns,i_v,q_v\n-,-,-"),
        table(row=lambda t, z: f"{t:_},{z.real},{z.imag}".replace("_", "\u202f")),
        f"```csv\n{CLEAN}```\n",
    ],
    ids=range(17),
)
def test_a_table_as_people_save_it_gives_the_same_result(t1_s, content):
    assert t1_s(content) == pytest.approx(t1_s(CLEAN), rel=1e-5) == pytest.approx(2e-6, rel=0.03)


def test_columns_and_a_unit_can_be_named(t1_s):
    assert t1_s(table("a,b,c"), x="A", y=["b", "c"], unit="µs") == pytest.approx(1000 * t1_s(CLEAN))


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (table("delay,i,q"), {}, "delay has no unit"),
        (table("delay (10 ns),i,q"), {}, "has no unit"),
        (CLEAN, {"unit": "us"}, "in ns by its name"),
        (CLEAN, {"unit": "GHz"}, "must be one of s, ms"),
        (CLEAN, {"y": "signal"}, "one column 'signal'"),
        (table("delay_ns,a,b"), {}, "which column is the signal"),
        (table("delay_ns,i_v,q"), {}, "same unit"),
        (table("delay_ns,qubit,signal"), {}, "each qubit its own file"),
        (CLEAN.replace("\n500,", "\n#VALUE!,"), {}, "line 4: delay_ns is '#VALUE!'"),
        (CLEAN.replace("\n500,", "\ninf,"), {}, "line 4: delay_ns is infinite"),
        (CLEAN.replace(".", ","), {}, "line 2 has more cells"),
        (CLEAN.replace("\n1000,", '\n"1,000",'), {}, "line 6: .* thousands separator"),
        (CLEAN.replace(",", ";").replace(".", ",").replace("\n1000;", "\n1.000;"), {}, "thousands separator"),
        (CLEAN.partition("\n")[2], {}, "no header"),
        (CLEAN + CLEAN, {}, "line 42: delay_ns is 'delay_ns'"),
        (table("delay_ns,i,q\nus,V,V"), {}, "has no unit"),
        (table("delay_ns,p1,a,b", lambda t, z: f"{t},,1,2"), {}, r"p1 \(empty\)"),
        ("", {}, "no header"),
        (b"PK\3\4\0\0", {}, "save the table as CSV"),
    ],
    ids=range(19),
)
def test_a_table_that_leaves_something_open_is_refused_with_its_cause(t1_s, content, options, cause):
    with pytest.raises(BadInput, match=cause):
        t1_s(content, **options)


@pytest.mark.parametrize(
    ("columns", "rows", "limit"), [(3, 5_000_000, "5,000,000"), (200, 250_000, "250,000"), (201, 0, "200")]
)
def test_a_table_past_the_limits_is_refused_unread(t1_s, columns, rows, limit):
    with pytest.raises(BadInput, match=f"the limit is {limit}"):
        t1_s(table("delay_ns,i_v,q_v" + ",x" * (columns - 3)) + "0,1\n" * rows)


def test_shots_without_a_unit_get_none(tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{'ge'[k % 2]},{4 * (k % 2) + rng.normal()}" for k in range(2000)]
    (path := tmp_path / "shots.csv").write_text("\n".join(["state,signal", *rows]))
    found = fit("iq", path)
    assert found.assignment_fidelity.value == pytest.approx(0.977, abs=0.01)
    assert found.sigma_au.value == pytest.approx(1, abs=0.05) and not hasattr(found, "sigma_v")


def test_the_command_prints_the_fit_and_writes_a_plot_unless_it_is_refused(cli, tmp_path):
    (tmp_path / "flat.csv").write_text(table(row=lambda t, z: f"{t},1,2"))
    (tmp_path / "good.csv").write_text(CLEAN)
    assert "flat line" in cli("fit", "t1", "flat.csv", status=1, cwd=tmp_path).stderr
    found = json.loads(cli("fit", "t1", "good.csv", "--json", cwd=tmp_path).stdout)
    assert abs(found["t1_s"]["value"] - 2e-6) < 3 * found["t1_s"]["sigma"] < 1e-7
    assert {path.name for path in tmp_path.iterdir()} == {"flat.csv", "good.csv", found["plot_file"]}
