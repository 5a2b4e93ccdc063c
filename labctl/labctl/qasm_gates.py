"""The gates that a circuit may use without defining them: by name and number of angles, by name, or in OpenQASM."""

from collections.abc import Callable

import numpy as np

from labctl_calibration.circuits import HADAMARD, controlled_x
from labctl_calibration.sequencing import Operation, Unitary, rotation


def _u(theta: float, phi: float, lam: float) -> Unitary:
    return np.diag([1, np.exp(1j * phi)]) @ rotation(theta, np.pi / 2) @ np.diag([1, np.exp(1j * lam)])


def _phase(angle: float) -> Unitary:
    return _u(0, 0, angle)


_FIXED = {"id": _phase(0), "h": HADAMARD, "x": rotation(np.pi, 0), "y": rotation(np.pi, np.pi / 2), "z": _phase(np.pi)}
_ROOTS = {"s": _phase(np.pi / 2), "t": _phase(np.pi / 4), "sx": rotation(np.pi / 2, 0)}
_FIXED |= _ROOTS | {f"{name}dg": u.conj().T for name, u in _ROOTS.items()}
SINGLE: dict[tuple[str, int], Callable[..., Unitary]] = {
    **{(name, 0): u.copy for name, u in _FIXED.items()},
    **{(name, 1): _phase for name in ("rz", "p", "phase", "u1")},
    **{(name, 3): _u for name in ("U", "u", "u3")},
    ("rx", 1): lambda angle: rotation(angle, 0),
    ("ry", 1): lambda angle: rotation(angle, np.pi / 2),
    ("u2", 2): lambda phi, lam: _u(np.pi / 2, phi, lam),
}
DOUBLE: dict[str, Callable[[int], list[Operation]]] = {
    **{name: lambda _: ["sqrt_iswap"] for name in ("sqrt_iswap", "sqiswap", "siswap")},
    **dict.fromkeys(("cx", "CX", "cnot"), controlled_x),
    "iswap": lambda _: ["iswap"],
    "cz": lambda _: ["cz"],
    "swap": lambda _: [*controlled_x(0), *controlled_x(1), *controlled_x(0)],
}
BUILT_FROM_CX = """
gate rzz(t) a, b { cx a, b; rz(t) b; cx a, b; }
gate rxx(t) a, b { h a; h b; rzz(t) a, b; h a; h b; }
gate crz(t) a, b { rz(t / 2) b; rzz(-t / 2) a, b; }
gate crx(t) a, b { h b; crz(t) a, b; h b; }
gate cry(t) a, b { sx b; crz(t) a, b; sxdg b; }
gate cp(t) a, b { rz(t / 2) a; crz(t) a, b; }
gate cphase(t) a, b { cp(t) a, b; }
gate cu1(t) a, b { cp(t) a, b; }
gate csx a, b { t a; crx(pi / 2) a, b; }
gate cy a, b { sx b; cz a, b; sxdg b; }
gate ch a, b { ry(-pi / 4) b; cz a, b; ry(pi / 4) b; }
gate cu3(t, f, l) a, b {
    rz((f + l) / 2) a; rz((l - f) / 2) b; cx a, b; rz(-(f + l) / 2) b; ry(-t / 2) b; cx a, b; ry(t / 2) b; rz(f) b;
}
gate cu(t, f, l, g) a, b { rz(g) a; cu3(t, f, l) a, b; }
"""
