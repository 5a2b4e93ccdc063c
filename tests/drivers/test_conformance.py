"""The conformance suite, on every back end."""

import contextlib

import numpy as np
import pytest

from labctl import Lab
from labctl.twinning import twin
from labctl_drivers.conformance import Conformance, Rig


@pytest.fixture(scope="module", params=["jackal", "simplified", "rwa", "qblox", "awg"])
def lab(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param) / "lab"
    with contextlib.ExitStack() as stack:
        if request.param in ("qblox", "awg"):
            stack.enter_context(twin(request.param, path, drift="none", seed=0))
        else:
            Lab.init(path, request.param, drift="none", seed=0)
        yield Lab(path)


class TestBackEnd(Conformance):
    @pytest.fixture
    def rig(self, lab):
        state = lab.state
        with lab.device() as device:
            yield Rig(device, tuple(drive.pulse(0, np.pi) for drive in state.drives), state.readout, state.bench)
