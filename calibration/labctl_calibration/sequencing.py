"""Compile a two-qubit circuit to a pulse program, with the frames, exchange phases and predistortion of its gates.

The circuit lives in the frame of the drives. A gate that starts at t0 does Z(2π f t0) U Z(-2π f t0) there,
so its exchange phase turns with t0. That turn and the gate's own Z angles go into the single-qubit layers
on either side. Z rotations pass through CZ and iSWAP for free, but before a √iSWAP they are really played.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from labctl_calibration.state import PULSE_NS, LabState
from labctl_data.errors import JobFailed
from labctl_models.chip import TAU
from labctl_models.fidelity import TARGETS, GateName
from labctl_models.gate import Gate
from labctl_models.predistortion import Filter
from labctl_models.program import DrivePulse, FluxPulse, Program, ReadoutPulse

Unitary: TypeAlias = NDArray[np.complex128]
LAYER_NS = 2 * PULSE_NS


class Local(NamedTuple):
    """A 2×2 unitary for each qubit."""

    first: Unitary
    second: Unitary


class Wait(NamedTuple):
    duration_ns: int


class Barrier(NamedTuple):
    """Plays the single-qubit gates so far as one whole layer of two pulses, so that none merge across it."""


Operation: TypeAlias = Local | Wait | Barrier | GateName


def z_rotations(angles_rad: NDArray[np.float64]) -> Unitary:
    """diag(1, e^iθ) for each angle."""
    return np.exp(1j * np.multiply.outer(angles_rad, [0, 1]))[..., None] * np.eye(2, dtype=complex)


def rotation(angle_rad: float, phase_rad: float) -> Unitary:
    """What a drive pulse does."""
    c, s = np.cos(angle_rad / 2), -1j * np.sin(angle_rad / 2) * np.exp(1j * phase_rad)
    return np.array([[c, -np.conj(s)], [s, c]])


def ideal(operations: Sequence[Operation]) -> Unitary:
    """The circuit's 4×4 unitary."""
    whole = np.eye(4, dtype=complex)
    for operation in operations:
        if isinstance(operation, Local):
            whole = np.kron(*operation) @ whole
        elif isinstance(operation, str):
            whole = TARGETS[operation] @ whole
    return whole


class _Compiler:
    def __init__(self, state: LabState) -> None:
        self.state, self.now_ns = state, 0
        self.owed = z_rotations(np.zeros(2))  # the single-qubit gates that have not been played yet
        self.drives: list[DrivePulse] = []
        self.flux: list[tuple[Filter, FluxPulse]] = []

    def play_exactly(self) -> None:
        """Any single-qubit gate is a pulse of some angle and then a π pulse."""
        for drive, u in zip(self.state.drives, self.owed, strict=True):
            top, bottom = u[:, 0] / np.sqrt(u[0, 0] * u[1, 1] - u[0, 1] * u[1, 0])
            phase = float(np.angle(1j * bottom))
            angle = round(2 * float(np.arctan2(abs(top), abs(bottom))), 12)  # so that equal pulses share a waveform
            self.drives.append(drive.pulse(self.now_ns, angle, phase + float(np.angle(-top))))
            self.drives.append(drive.pulse(self.now_ns + PULSE_NS, np.pi, phase))
        self.now_ns, self.owed = self.now_ns + LAYER_NS, z_rotations(np.zeros(2))

    def play_but_for_z(self) -> None:
        """One pulse at most, after which only Z rotations are owed."""
        played = len(self.drives)
        for drive, u in zip(self.state.drives, self.owed, strict=True):
            angle = 2 * float(np.arctan2(abs(u[0, 1]), abs(u[0, 0])))
            phase = float(np.angle(u[0, 0]) - np.angle(1j * u[0, 1]))
            if angle > 1e-9:
                self.drives.append(drive.pulse(self.now_ns, angle, phase))
                u[:] = u @ rotation(angle, phase).conj().T
        self.now_ns += PULSE_NS * (len(self.drives) > played)

    def entangle(self, gate: Gate, whole_layer: bool) -> None:
        frame = TAU * np.array([drive.frequency_ghz for drive in self.state.drives])
        exactly = whole_layer or gate.gate == "sqrt_iswap"
        if not exactly:
            self.play_but_for_z()
        start_ns = self.now_ns + LAYER_NS * exactly
        self.owed = z_rotations(gate.z_before_rad + frame * start_ns) @ self.owed
        if exactly:
            self.play_exactly()
        elif gate.gate == "iswap":
            self.owed = self.owed[::-1]
        self.flux.append((gate.predistortion, FluxPulse(start_ns=start_ns, samples_phi0=gate.flux_phi0)))
        self.now_ns += round(gate.duration_ns)
        turned = TAU * np.array(gate.frame_ghz) * gate.duration_ns - frame * self.now_ns
        self.owed = z_rotations(gate.z_after_rad + turned) @ self.owed

    def program(self, bias_phi0: float, shots: int) -> Program:
        rate, readout = self.state.drift.design.sample_rate_gsps, self.state.readout.replace(start_ns=self.now_ns)
        filters = list(dict.fromkeys(one for one, _ in self.flux)) or [Filter()]
        flux = [pulse for _, pulse in self.flux]
        if len(filters) > 1:
            flux, filters = [self._prefiltered(filters, rate, readout)], [Filter()]
        settings = {"sample_rate_gsps": rate, "bias_phi0": bias_phi0, "predistortion": filters[0], "shots": shots}
        return Program(drives=tuple(self.drives), flux=tuple(flux), readout=readout, **settings)

    def _prefiltered(self, filters: list[Filter], rate: int, readout: ReadoutPulse) -> FluxPulse:
        """Gates that were tuned at different times each keep their own filter. The line is linear, so they add."""
        parts = [tuple(pulse for own, pulse in self.flux if own == one) for one in filters]
        traces = [
            Program(flux=part, readout=readout, sample_rate_gsps=rate, predistortion=one).flux_trace()
            for one, part in zip(filters, parts, strict=True)
        ]
        return FluxPulse(start_ns=0, samples_phi0=tuple(np.sum(traces, axis=0)))


def compile_circuit(
    state: LabState,
    gates: Mapping[GateName, Gate],
    operations: Sequence[Operation],
    shots: int,
    whole_layers: bool = False,
) -> Program:
    """With `whole_layers`, a layer of two pulses stands before every gate, as benchmarking needs."""
    if len(biases := {gate.bias_phi0 for gate in gates.values()} or {state.bias_phi0}) > 1:
        raise JobFailed(f"the gates {' and '.join(gates)} were made at different biases; tune the older one again")
    compiler = _Compiler(state)
    for operation in operations:
        if isinstance(operation, Local):
            compiler.owed = np.array(operation) @ compiler.owed
        elif isinstance(operation, Wait):
            compiler.play_but_for_z()
            compiler.now_ns += operation.duration_ns
        elif isinstance(operation, Barrier):
            compiler.play_exactly()
        else:
            compiler.entangle(gates[operation], whole_layers)
    compiler.play_but_for_z()
    return compiler.program(biases.pop(), shots)
