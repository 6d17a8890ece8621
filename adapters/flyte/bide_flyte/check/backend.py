"""Flyte's backend configuration, as far as it shapes pods or bide depends on it."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bide.adapter import (
    DurationError,
    Policy,
    QuantityError,
    format_duration,
    parse_duration,
    parse_quantity,
)
from bide.adapter.check import BACKEND, Finding, Place
from bide_flyte.backend import Backend, SettingError, read_configs
from bide_flyte.contract import TASK_TYPE

_CONNECTORS = "plugins.connector-service"
_PULL_GRACE = "plugins.k8s.image-pull-backoff-grace-period"
_WORDS = {dict: "a mapping", list: "a list", str: "a string", int: "a whole number"}
# At one poll in five seconds, an outage of over an hour.
_ENOUGH_FAILURES = 1000
# The Watcher replaces a pod about this many seconds before Flyte would give up on its pull.
_MARGIN = 20.0
_SYSTEM_RETRIES = "propeller.node-config.max-node-retries-system-failures"


class Settings:
    """As in Flyte, the last file wins, and the case of a setting's name does not matter."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.given = bool(files)
        self._files = files
        self._configs = [(file, config) for file in files for config in read_configs(file)]
        flag = self.get("propeller.node-config.ignore-retry-cause")
        self.ignores_retry_cause = flag.lower() in ("true", "t", "1")

    def get(self, path: str, kind: type = str) -> Any:
        """The setting, or else the empty value of its kind."""
        values = [value for _, value in self._find(path)]
        if kind is str and values and isinstance(values[-1], int | float):
            return str(values[-1])
        if kind is int and values and str(values[-1]).isdecimal():
            return int(values[-1])
        if not all(isinstance(value, kind) for value in values):
            raise SettingError(f"{self.place(path)}: {path} must be {_WORDS[kind]}")
        if kind is dict:
            return {key: each for value in values for key, each in value.items()}
        return values[-1] if values else kind()

    def quantity(self, path: str) -> str:
        """Empty for one that is not set, or is 0."""
        try:
            return value if (value := self.get(path)) and parse_quantity(value) else ""
        except QuantityError as error:
            raise SettingError(f"{self.place(path)}: {path}: {error}") from None

    def seconds(self, path: str, default: float) -> float:
        try:
            text = self.get(path)
            return (
                parse_duration(text).total_seconds()
                if text.strip("0smh")
                else 0
                if text
                else default
            )
        except DurationError as error:
            raise SettingError(f"{self.place(path)}: {path}: {error}") from None

    def place(self, path: str) -> Place:
        """The setting's line, or that of the nearest section that could hold it."""
        names = path.split(".")
        while names and not (found := self._find(".".join(names))):
            names.pop()
        file = found[-1][0] if names else self._files[-1]
        content = file.read_bytes()
        text, position = content.decode(json.detect_encoding(content), errors="replace"), 0
        for name in names:
            key = re.compile(rf"""^[^#\n]*?(?<![\w-]){re.escape(name)}["']?\s*:""", re.I | re.M)
            if match := key.search(text, text.rfind("\n", 0, position) + 1):
                position = match.end()
        return Place(str(file), text.count("\n", 0, position) + 1)

    def _find(self, path: str) -> list[tuple[Path, Any]]:
        found: list[tuple[Path, Any]] = list(self._configs)
        for name in path.lower().split("."):
            found = [
                (file, value)
                for file, section in found
                if isinstance(section, dict)
                for key, value in section.items()
                if str(key).lower() == name and value is not None
            ]
        return found

    def _finding(self, path: str, message: str, fix: str) -> Finding:
        return Finding(BACKEND, self.place(path), path, message, fix)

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
        grace = self.seconds(_PULL_GRACE, Backend.pull_grace)
        spare = (
            self.get(_SYSTEM_RETRIES, int) if self.get(_SYSTEM_RETRIES) else Backend.system_retries
        )
        replaced = (
            min(spare, policy.resubmits) if is_replaced and not self.ignores_retry_cause else 0
        )
        longest = attempts * grace + replaced * (grace - min(_MARGIN, grace / 2))
        if longest < (wanted := policy.pull_grace.total_seconds()):
            message = (
                f"Flyte gives up on a pull after {format_duration(grace)}, so a task with "
                f"retries={attempts - 1} waits about {format_duration(longest)} in all, "
                f"and fails before pull_grace={format_duration(wanted)} is over"
            )
            if self.ignores_retry_cause:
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
