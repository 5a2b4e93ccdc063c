"""A stand-in for AlazarTech's C library. It runs beside the driver, and passes each call on to the twin."""

import ctypes
import json
import socket
from typing import Any

from qcodes.instrument_drivers.AlazarTech import AlazarTechATS9360, dll_wrapper
from qcodes.instrument_drivers.AlazarTech.ats_api import AlazarATSAPI

from labctl_drivers.twins.awg.server import HOST

_PATIENCE_S = 5.0


class _Library(AlazarATSAPI):
    def __init__(self, port: str) -> None:
        self._port, self._sizes = int(port), dict[int, int]()

    def _sync_dll_call(self, c_name: str, *args: Any) -> Any:
        outputs = [argument._obj for argument in args if hasattr(argument, "_obj")]  # passed by reference
        given = dll_wrapper._normalize_params(*(argument for argument in args if not hasattr(argument, "_obj")))
        inputs: list[Any] = [one.value if isinstance(one, ctypes.c_void_p) else one for one in given]
        wait_s = inputs[-1] / 1000 if c_name == "AlazarWaitAsyncBufferComplete" else 0
        with socket.create_connection((HOST, self._port), wait_s + _PATIENCE_S) as link, link.makefile("rb") as stream:
            link.sendall(json.dumps([c_name, *inputs]).encode() + b"\n")
            code, values, size = json.loads(stream.readline() or "[0, [], 1]")
            if len(buffer := stream.read(size)) < size:
                raise ConnectionError("the twin went away")
        if self.signatures[c_name].return_type is dll_wrapper.RETURN_CODE:
            dll_wrapper._check_error_code(code, type(c_name, (), {}), tuple(inputs))
        for output, value in zip(outputs, values, strict=True):
            output.value = value
        if c_name == "AlazarPostAsyncBuffer":
            self._sizes[inputs[1]] = inputs[2]
        elif buffer:
            ctypes.memmove(inputs[1], buffer, min(size, self._sizes.pop(inputs[1])))
        dll_wrapper._mark_params_as_updated(*args)
        return code


class TwinATS9360(AlazarTechATS9360):
    """QCoDeS's driver, on the twin that listens at this loopback port."""

    def __init__(self, name: str, port: int, **kwargs: Any) -> None:
        super().__init__(name, api=_Library(str(port)), **kwargs)
