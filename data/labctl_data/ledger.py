"""Every batch that was charged, and the budget."""

from dataclasses import dataclass

from labctl_data.database import Database, timestamp
from labctl_data.errors import BadInput, BudgetExceeded

MAX_BUDGET_SHOTS = 10**15


@dataclass(frozen=True)
class Cost:
    shots: int = 0
    batches: int = 0
    device_time_s: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.shots + other.shots, self.batches + other.batches, self.device_time_s + other.device_time_s)


@dataclass(frozen=True)
class Account:
    total_shots: int
    total_batches: int
    device_time_s: float
    budget_shots: int | None
    by_routine: dict[str, Cost]


def checked_budget(shots: float | None) -> int | None:
    if shots is not None and not (0 <= shots <= MAX_BUDGET_SHOTS and shots == int(shots)):
        raise BadInput(f"the budget must be a whole number of shots from 0 to {MAX_BUDGET_SHOTS:,}, not {shots}")
    return None if shots is None else int(shots)


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.refusals = 0
        """How many batches this object has turned down."""

    def set_budget(self, shots: float | None) -> None:
        """The most shots that the lab may ever have spent. None lifts the limit."""
        with self._database.transaction() as db:
            db.execute("UPDATE lab SET budget_shots = ?", (checked_budget(shots),))

    def last_batch(self) -> int:
        """The number of the batch that was charged last, or 0."""
        with self._database.transaction() as db:
            return int(db.execute("SELECT MAX(id) FROM batches").fetchone()[0] or 0)

    def charge(self, routine: str, programs: int, shots: int, device_time_s: float) -> int:
        """Record a batch that is about to run, and return its number."""
        with self._database.transaction() as db:
            db.execute("BEGIN IMMEDIATE")
            (budget,) = db.execute("SELECT budget_shots FROM lab").fetchone()
            spent = 0 if budget is None else db.execute("SELECT TOTAL(shots) FROM batches").fetchone()[0]
            if budget is not None and spent + shots > budget:
                self.refusals += 1
                raise BudgetExceeded(
                    f"{routine} needs {shots:,} shots for its next batch, and {max(0, budget - spent):,.0f} of the "
                    f"budget of {budget:,} are left; raise it with `labctl budget`"
                )
            row = (timestamp(), routine, programs, shots, device_time_s)
            return int(db.execute("INSERT INTO batches VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid or 0)

    def account(self, after_batch: int = 0) -> Account:
        """The cost of all batches, or of those after the first `after_batch`."""
        query = "SELECT routine, SUM(shots), COUNT(*), SUM(device_time_s) FROM batches WHERE id > ? GROUP BY routine"
        with self._database.transaction() as db:
            costs = {name: Cost(*cost) for name, *cost in db.execute(query + " ORDER BY MIN(id)", (after_batch,))}
            (budget,) = db.execute("SELECT budget_shots FROM lab").fetchone()
        return Account(
            total_shots=sum(cost.shots for cost in costs.values()),
            total_batches=sum(cost.batches for cost in costs.values()),
            device_time_s=sum(cost.device_time_s for cost in costs.values()),
            budget_shots=budget,
            by_routine=costs,
        )
