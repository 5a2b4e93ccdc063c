"""The simulated device, and what the meter adds to any."""

import shutil
import signal

import numpy as np
import pytest
import xarray

from labctl_data import shots
from labctl_data.database import Database
from labctl_data.errors import BadInput, BudgetExceeded, JobFailed
from labctl_data.ledger import Ledger
from labctl_drivers.backends.fridge import Fridge, Simulation
from labctl_drivers.backends.simulated import SimulatedDevice
from labctl_drivers.meter import Metered
from labctl_models import JACKAL
from labctl_models.bench import Bench
from labctl_models.program import Program, ReadoutPulse

READ = Program(readout=ReadoutPulse(start_ns=40), shots=100)


def test_the_clock_runs_with_shots_batches_and_waits():
    device = SimulatedDevice(Fridge(JACKAL, Simulation(seed=0)))
    device.run([READ])
    device.wait(10)
    assert device.now() == pytest.approx(100 * 300e-6 + 1 + 10)


def test_shots_have_real_readout_errors():
    (result,) = SimulatedDevice(Fridge(JACKAL, Simulation(seed=0))).run([READ.replace(shots=40_000)])
    read = Bench().counts(result).reshape(3, 3) / 40_000
    assert (read[1].sum(), read[:, 1].sum()) == pytest.approx((0.025, 0.025), abs=0.004)  # 2 % misread, 0.5 % thermal


def test_the_readout_has_its_stated_errors():
    one = Bench().confusion().reshape(3, 3, 3, 3).sum(3)[:, 0]
    assert (one[0, 1], one[1, 0], 1 - one[2, 2]) == pytest.approx((0.02, 0.02, 0.05), abs=1e-3)


def test_the_random_stream_goes_on_from_a_kept_simulation():
    kept = []
    device = SimulatedDevice(Fridge(JACKAL, Simulation(seed=1), kept.append))
    first, second = device.run([READ]), device.run([READ])
    assert not np.array_equal(first, second)
    assert np.array_equal(SimulatedDevice(Fridge(JACKAL, kept[0])).run([READ]), second)


@pytest.fixture
def metered(tmp_path):
    ledger = Ledger(Database.create(tmp_path / "lab.sqlite", "jackal", "none"))
    device = SimulatedDevice(Fridge(JACKAL, Simulation(seed=0)))
    return Metered(device, ledger, tmp_path / "shots", "test"), device, ledger


def test_the_meter_stores_what_was_played_and_read(metered, tmp_path):
    meter, _, ledger = metered
    (result,) = meter.run([READ])
    stored = xarray.open_zarr(tmp_path / "shots" / "000001.zarr")
    assert np.array_equal(stored.i_v + 1j * stored.q_v, result)
    assert Program.model_validate(stored.attrs["programs"][0]) == READ
    assert ledger.account().total_shots == 100


def test_nothing_is_charged_or_played_past_a_limit_or_the_budget(metered):
    meter, device, ledger = metered
    ledger.set_budget(99)
    with pytest.raises(BudgetExceeded):
        meter.run([READ])
    with pytest.raises(BadInput):
        meter.run([READ.replace(bias_phi0=0.5, shots=1)])
    assert (ledger.account().total_batches, device.now()) == (0, 0)


def test_a_batch_is_charged_before_it_runs_and_short_data_are_refused(metered, tmp_path):
    meter, device, ledger = metered
    charged = []
    device.run = lambda programs: charged.append(ledger.account().total_shots) or [np.zeros((99, 2), complex)]
    with pytest.raises(JobFailed, match="missing"):
        meter.run([READ])
    assert charged == [100] and not (tmp_path / "shots").exists()


def test_a_batch_that_the_disk_has_no_room_for_is_neither_charged_nor_played(metered, monkeypatch):
    meter, device, ledger = metered
    nearly_full = shutil.disk_usage(".")._replace(free=30_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    with pytest.raises(JobFailed, match="is full: the next batch needs 56 MB"):
        meter.run([READ.replace(shots=1_000_000)])
    assert (ledger.account().total_batches, device.now()) == (0, 0)


def test_ctrl_c_waits_until_a_played_batch_is_stored(metered, tmp_path):
    meter, device, _ = metered
    device.snapshot = lambda: signal.raise_signal(signal.SIGINT) or {}
    with pytest.raises(KeyboardInterrupt):
        meter.run([READ])
    assert shots.load(tmp_path / "shots", 1)[0][0].shape == (100, 2)
