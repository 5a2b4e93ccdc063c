"""ibis, the policy that `tune` starts from: it sees the calibration and its knobs so far, and measures nothing."""

from labctl_policies.task import Task
from labctl_policies.trained import TrainedPolicy as Ibis

__all__ = ["Ibis", "Task"]
