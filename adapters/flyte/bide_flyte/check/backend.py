"""The findings about Flyte's configuration: what in it keeps bide from protecting a task."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bide.adapter import Policy, format_duration
from bide.adapter.check import BACKEND, Finding, Place
from bide_flyte.backend import Backend
from bide_flyte.config import FlyteConfig
from bide_flyte.contract import TASK_TYPE

_CONNECTORS = "plugins.connector-service"
_PULL_GRACE = "plugins.k8s.image-pull-backoff-grace-period"
# At one poll in five seconds, an outage of over an hour.
_ENOUGH_FAILURES = 1000
# The Watcher replaces a pod about this many seconds before Flyte would give up on its pull.
_MARGIN = 20.0


class CheckedConfig(FlyteConfig):
    """Flyte's configuration, with the findings that each kind of task has about it."""

    def __init__(self, files: Sequence[Path]) -> None:
        super().__init__(files)
        self.backend = Backend.of(self)

    def _finding(self, path: str, message: str, fix: str) -> Finding:
        file, line = self.line_of(path)
        return Finding(BACKEND, Place(str(file), line), path, message, fix)

    def for_routing(self) -> Iterator[Finding]:
        """What keeps `Bide` tasks from reaching the connector."""
        path = "tasks.task-plugins.enabled-plugins"
        if (enabled := self.get(path, list)) and "connector-service" not in enabled:
            message = "connector-service is not enabled, so Bide tasks silently run as plain pods"
            yield self._finding(path, message, "Add connector-service to the list.")
        path = f"{_CONNECTORS}.connectorForTaskTypes.{TASK_TYPE}"
        if not (name := self.get(path)):
            message = "it is not set, so Bide tasks run as plain pods while the connector is down"
            yield self._finding(path, message, "Set it to the name of bide's entry in connectors.")
            return
        if not self.get(path := f"{_CONNECTORS}.connectors.{name}.endpoint"):
            message = "it is not set, so Flyte cannot reach the connector"
            yield self._finding(path, message, "Set it to the connector's host and port.")

    def for_connector(self) -> Iterator[Finding]:
        """What keeps `Bide` tasks from reaching the connector, or from outlasting its restart."""
        yield from self.for_routing()
        if not (name := self.get(f"{_CONNECTORS}.connectorForTaskTypes.{TASK_TYPE}")):
            return
        connector = f"{_CONNECTORS}.connectors.{name}"
        if "waitForReady" not in self.get(path := f"{connector}.defaultServiceConfig"):
            message = "a create that meets a restarting connector spends one of the task's retries"
            fix = "Give CreateTask and DeleteTask waitForReady and a retryPolicy (docs/flyte.md)."
            yield self._finding(path, message, fix)
        path = f"{_CONNECTORS}.webApi.caching.maxSystemFailures"
        if (most := self.get(path, int) or 5) < _ENOUGH_FAILURES:
            message = f"after {most} failed polls in all, Flyte stops asking and the task hangs"
            yield self._finding(path, message, "Set it to 1000000000.")

    def for_native(self, policy: Policy, attempts: int, *, is_replaced: bool) -> Iterator[Finding]:
        """Flyte's own clocks that would run out before the policy's.

        A pull waits through Flyte's grace on each attempt. On the last, the Watcher spends the
        system retries on new pods, unless `is_replaced` is false.
        """
        grace, ignores_cause = self.backend.pull_grace, self.backend.ignore_retry_cause
        spare = min(self.backend.system_retries, policy.resubmits)
        replaced = spare if is_replaced and not ignores_cause else 0
        longest = attempts * grace + replaced * (grace - min(_MARGIN, grace / 2))
        if longest < (wanted := policy.pull_grace.total_seconds()):
            message = (
                f"Flyte gives up on a pull after {format_duration(grace)}, so a task with "
                f"retries={attempts - 1} waits about {format_duration(longest)} in all, "
                f"and fails before pull_grace={format_duration(wanted)} is over"
            )
            if ignores_cause:
                message += ", and under ignore-retry-cause the Watcher cannot replace the pod"
            fix = f"Set it to {format_duration(wanted)} or more: the Watcher ends hopeless pulls."
            yield self._finding(_PULL_GRACE, message, fix)
        path = "plugins.k8s.pod-pending-timeout"
        timeout = self.seconds(path, 0)
        waits = {n: getattr(policy, n).total_seconds() for n in ("pull_grace", "capacity_wait")}
        if cut := [
            f"{n}={format_duration(wait)}" for n, wait in waits.items() if 0 < timeout < wait
        ]:
            before = " and ".join(cut)
            message = f"Flyte fails any pod that is pending for {self.get(path)}, before {before}"
            yield self._finding(
                path, message, "Remove it: the Watcher bounds each wait by its cause."
            )
