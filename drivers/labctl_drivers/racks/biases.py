"""Move DC biases gently."""

import math
import time

import numpy as np

from labctl_data.errors import BadInput, JobFailed
from labctl_drivers.racks.instruments import Instruments, talking_to
from labctl_drivers.racks.wiring import Bias


def read_v(instruments: Instruments, bias: Bias) -> float:
    from qcodes.parameters import Parameter

    parameter = instruments[bias.parameter]
    if not (isinstance(parameter, Parameter) and parameter.gettable and parameter.settable):
        raise BadInput(f"the bias {bias.parameter} must be a parameter that can be read and set")
    if parameter.unit not in ("", "V"):
        raise BadInput(f"the bias {bias.parameter} is in {parameter.unit}; add a parameter in V to the station")
    with talking_to(bias.parameter):
        if not math.isfinite(volts := float(parameter.get())):
            raise ValueError(f"{bias.parameter} reads {volts}")
    return volts


def ramp(instruments: Instruments, bias: Bias, target_v: float) -> None:
    """From the value as read, since another program may have moved it."""
    if not abs(target_v) <= bias.limit_v * (1 + 1e-9):
        raise BadInput(f"{bias.parameter} would go to {target_v:.6g} V, and its limit_v is {bias.limit_v:g}")
    start_v = read_v(instruments, bias)
    if start_v == target_v:
        return
    steps = math.ceil(abs(target_v - start_v) / bias.step_v)
    with talking_to(bias.parameter):
        for volts in np.linspace(start_v, target_v, steps + 1)[1:]:
            instruments[bias.parameter].set(float(volts))
            time.sleep(abs(target_v - start_v) / steps / bias.ramp_v_per_s)
    if abs((reached_v := read_v(instruments, bias)) - target_v) > max(bias.step_v / 2, 1e-3):
        raise JobFailed(f"{bias.parameter} reads {reached_v:.6g} V after it was set to {target_v:.6g} V")
