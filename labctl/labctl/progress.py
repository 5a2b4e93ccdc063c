"""Progress on standard error."""

import contextlib
from collections.abc import Iterator

from rich import progress as bars
from rich.console import Console


class Progress:
    """One line that says what is going on and what it has cost. Outside a terminal, only long stages are logged."""

    def __init__(self, bar: bars.Progress, quiet: bool) -> None:
        self._bar, self._shots, self._stage = bar, 0, ""
        self._logs = not (quiet or bar.console.is_terminal)
        self._task = bar.add_task("Starting", total=None, cost="")

    def say(self, activity: str) -> None:
        self._bar.remove_task(self._task)  # a bar cannot go back to having no total
        self._task = self._bar.add_task(activity, total=None, cost="")
        self.spend(0)

    def spend(self, shots: int) -> None:
        self._shots += shots
        self._bar.update(self._task, cost=f"{self._shots:,} shots" if self._shots else "")

    def advance(self, stage: str, share: float) -> None:
        if self._logs and stage != self._stage:
            self._bar.console.print(f"{stage} ...", markup=False)
        self._stage = stage
        self._bar.update(self._task, description=stage, total=1, completed=share)


@contextlib.contextmanager
def showing(quiet: bool) -> Iterator[Progress]:
    console = Console(stderr=True)
    activity = bars.TextColumn("{task.description}", markup=False)
    columns = bars.SpinnerColumn(), activity, bars.BarColumn(), "{task.fields[cost]}"
    with bars.Progress(*columns, console=console, transient=True, disable=quiet or not console.is_terminal) as bar:
        yield Progress(bar, quiet)
