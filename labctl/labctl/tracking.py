"""The loop of `track`: check, log, let go of the lab, and wait."""

import collections
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from labctl.folder import Busy
from labctl.job import Job
from labctl.results import Tracked
from labctl_calibration.state import LabState
from labctl_calibration.tracking.tracker import Tracker, Verdict
from labctl_data.decisions import Decision, Decisions
from labctl_models.fidelity import GateName

Hold: TypeAlias = Callable[[], contextlib.AbstractContextManager[Job]]
_USUAL_MARGIN, _BUSY_WAIT_S = 1.3, 30


@dataclass
class Tracking:
    """`hold` takes the lab and its instruments for one check. Only a `simulated` clock can be told to run on."""

    hold: Hold
    retune: Callable[[Job, LabState, GateName], LabState]
    decisions: Decisions
    simulated: bool
    say: Callable[[str], None]

    def _check(self, job: Job, tracker: Tracker) -> Verdict:
        verdict = tracker.check(job.step, lambda state: self.retune(job, state, tracker.gate), job.state)
        about = {key: getattr(verdict, key) for key in ("found_error", "error", "action", "reason")}
        shots, entry = job.spent()["shots"], job.entry()
        self.decisions.add(
            Decision(job.device.now(), tracker.gate, tracker.target, shots=shots, history_entry=entry, **about)
        )
        self.say(f"{tracker.gate}: error {verdict.error:.2e}, {shots:,} shots; {verdict.action}: {verdict.reason}")
        return verdict

    def run(self, hours: float, target: float | None, gate: GateName) -> Tracked:
        """It checks at the start and at the end. The target is by default that of the last check of this gate."""
        actions, on_target_s, tracker = collections.Counter[str](), 0.0, None
        first: Job | None = None
        last: tuple[float, Verdict] | None = None
        while True:
            try:
                with self.hold() as job:
                    if first is None or tracker is None:
                        first, start_s = job, job.device.now()
                        tracker = Tracker(gate, target or self._usual_target(job, gate))
                    verdict, now_s = self._check(job, tracker), job.device.now()
                    pause_s = min(verdict.next_check_s, start_s + 3600 * hours - now_s)
                    if self.simulated and pause_s > 0:
                        job.device.wait(pause_s)
            except Busy:
                if first is None:
                    raise
                time.sleep(_BUSY_WAIT_S)
                continue
            actions[verdict.action] += 1
            since_s, ends = (
                (last[0], (last[1].error, verdict.found_error)) if last else (start_s, [verdict.found_error] * 2)
            )
            on_target_s += (min(now_s, start_s + 3600 * hours) - since_s) * sum(e <= tracker.target for e in ends) / 2
            last = now_s, verdict
            if pause_s <= 0:
                break
            time.sleep(0 if self.simulated else pause_s)
        first.state = job.state
        outcome = {key: getattr(verdict, key) for key in ("error", "within_reach", "reason", "next_check_s")}
        return Tracked(
            gate=gate,
            target=tracker.target,
            hours=hours,
            hours_on_target=on_target_s / 3600,
            checks=actions.total(),
            actions=actions,
            on_target=verdict.error <= tracker.target,
            **outcome,
            **first.spent(),
        )

    def _usual_target(self, job: Job, gate: GateName) -> float:
        for decision in self.decisions.entries(last=1):
            if decision.gate == gate:
                return decision.target
        return _USUAL_MARGIN * job.state.gate(gate).predicted_error
