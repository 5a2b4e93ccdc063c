"""run: play a circuit with the lab's gates, and build the two-qubit gates that it lacks from those that it has."""

import collections
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from labctl_calibration.learning import Context
from labctl_calibration.sequencing import Local, Operation, Unitary, compile_circuit, rotation
from labctl_calibration.state import LabState
from labctl_data.errors import JobFailed
from labctl_models.fidelity import GateName

HADAMARD = np.array([[1, 1], [1, -1 + 0j]]) / np.sqrt(2)


class Circuit(NamedTuple):
    """`bits` says which qubit, 0 or 1, each classical bit reads. A bit that reads none stays 0."""

    operations: Sequence[Operation]
    bits: Sequence[int | None]


def on(qubit: int, unitary: Unitary) -> Local:
    return Local(*(unitary if qubit == which else np.eye(2, dtype=complex) for which in (0, 1)))


def controlled_x(control: int) -> list[Operation]:
    return [on(1 - control, HADAMARD), "cz", on(1 - control, HADAMARD)]


def _recipes() -> dict[tuple[GateName, GateName], list[Operation]]:
    """How to make the first gate from two of the second. CZ is exp(iπ/4 ZZ) and then S on both qubits."""
    both_s, both_h = Local(*[np.diag([1, 1j])] * 2), Local(HADAMARD, HADAMARD)
    x, z, root_x = on(0, rotation(np.pi, 0)), on(0, np.diag([1, -1 + 0j])), rotation(np.pi / 2, 0)
    conjugated: list[Operation] = ["iswap", on(0, root_x), z, "iswap", z]  # exp(iπ/4 ZY)
    return {
        ("iswap", "sqrt_iswap"): ["sqrt_iswap", "sqrt_iswap"],
        ("cz", "sqrt_iswap"): [both_h, x, "sqrt_iswap", x, "sqrt_iswap", both_h, both_s],
        ("cz", "iswap"): [on(1, root_x.conj().T), *conjugated, on(1, root_x), both_s],
    }


def native(operations: Sequence[Operation], available: Collection[GateName]) -> Iterator[Operation]:
    recipes = {made: recipe for (made, base), recipe in reversed(_recipes().items()) if base in available}
    for operation in operations:
        if not isinstance(operation, str) or operation in available:
            yield operation
        elif operation in recipes:
            yield from recipes[operation]
        else:
            raise JobFailed(f"the circuit needs a {operation} gate; run `labctl tune --gate {operation}`")


def run(context: Context, state: LabState, circuit: Circuit, shots: int) -> tuple[dict[str, int], int]:
    """The counts by bit string, bit 0 last, and the number of shots in which a qubit was read in level 2."""
    _ = state.calibrated  # single-qubit pulses need it too
    fresh = {name: stored.gate for name, stored in state.gates.items() if not stored.stale}
    try:
        operations = list(native(circuit.operations, fresh))
    except JobFailed:
        for name in state.gates.keys() - fresh.keys():
            raise JobFailed(
                f"the chip has changed since its {name} was made; run `labctl tune --gate {name}`"
            ) from None
        raise
    gates = {operation: fresh[operation] for operation in operations if isinstance(operation, str)}
    (found,) = context.count(state, [compile_circuit(state, gates, operations, shots)]).astype(int)
    counts = collections.Counter[str]()
    for levels, count in np.ndenumerate(found.reshape(3, 3)):
        counts["".join("01"[qubit is not None and levels[qubit] > 0] for qubit in circuit.bits[::-1])] += int(count)
    return dict(sorted(counts.items())), int(shots - found.reshape(3, 3)[:2, :2].sum())
