"""Stop a routine at its first batch, and show what would be sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from labctl.display import Shown
from labctl_drivers.meter import Metered
from labctl_models.program import Program
from labctl_models.records import Record


class ProgramRow(Record):
    shots: int
    drive_pulses: int
    flux_pulses: int
    peak_flux_phi0: float
    bias_phi0: float
    length_ns: int


class DryRun(Record, Shown):
    """A routine's first batch. `sent` is what the instruments would get, and is empty for a simulated device."""

    routine: str
    batch_shots: int
    batch_time_s: float
    uploads: int
    rows: list[ProgramRow]
    sent: str


class Stopped(Exception):
    def __init__(self, first_batch: DryRun) -> None:
        self.first_batch = first_batch


def _row(program: Program) -> ProgramRow:
    return ProgramRow(
        shots=program.shots,
        drive_pulses=len(program.drives),
        flux_pulses=len(program.flux_spans_ns()),
        peak_flux_phi0=abs(program.flux_trace()).max(initial=0),
        bias_phi0=program.bias_phi0,
        length_ns=program.readout.end_ns,
    )


@dataclass(frozen=True)
class Unplugged(Metered):
    """Compiles a batch, and neither charges nor plays it."""

    def run(self, programs: Sequence[Program]) -> NoReturn:
        uploads, shots = self.compile(programs), sum(program.shots for program in programs)
        sent = (f"Upload {number} of {len(uploads)}: {one.describe()}" for number, one in enumerate(uploads, 1))
        cost = {"batch_shots": shots, "batch_time_s": self.limits.duration_s(shots), "uploads": len(uploads)}
        raise Stopped(DryRun(routine=self.routine, rows=list(map(_row, programs)), sent="\n\n".join(sent), **cost))
