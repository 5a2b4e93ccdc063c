"""What a lab's commands return."""

from labctl.folder import Changes
from labctl_calibration.state import Benchmark, Calibration
from labctl_data.ledger import Cost
from labctl_models.belief import Interval
from labctl_models.fidelity import GateName
from labctl_models.records import Record


class Spent(Record):
    """What one command cost, and what it changed. Its batches are in `lab`, numbered from `first_batch`."""

    shots: int
    batches: int
    device_time_s: float
    by_routine: dict[str, Cost]
    changes: Changes = {}  # noqa: RUF012 (pydantic copies it)
    lab: str | None = None
    first_batch: int | None = None


class Calibrated(Spent, Calibration):
    pass


class Identified(Spent):
    parameters: dict[str, Interval]


class MadeGate(Spent):
    """The lab's gate after the command. `replaced` is False if the earlier waveform measured better and was kept."""

    gate: GateName
    made_by: str
    replaced: bool
    duration_ns: float
    predicted_error: float
    stored_in: str


class Tuned(MadeGate):
    """`stopped_by_budget` says that measurements were cut short. If not `model_fits`, the error is a measured one."""

    target: float | None
    target_met: bool | None
    stopped_by_budget: bool
    model_fits: bool


class Verified(Spent, Benchmark):
    gate: GateName


class Counted(Spent):
    """Bit 0 is the last character of each string. A qubit read in level 2 counts as 1, and in `leaked_shots`."""

    counts: dict[str, int]
    leaked_shots: int


class Exported(Record):
    gate: GateName
    files: list[str]
    stale: bool
