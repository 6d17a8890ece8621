"""Run pods that outlast throttled pulls, full quotas, lost nodes and restarts of bide."""

from bide.runner.attempt import Attempt, Phase, RunnerError
from bide.runner.runner import Runner

__all__ = ["Attempt", "Phase", "Runner", "RunnerError"]
