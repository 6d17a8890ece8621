"""The simulated registry: a ConfigMap of faults, which anyone in the sandbox can edit.

Each key names a fault, and holds one rule a line: `PATTERN` or `PATTERN until TIME`. A pattern is
matched against the whole image as the pod spells it, with the shell's wildcards.
"""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase

from bide.sandbox.api import BlockingApi
from bide.sandbox.programs import SandboxError

NAMESPACE, NAME = "kube-system", "bide-registry-v1"
# Spelt out, as importing `bide.kube` for `api_path` would slow the start of every sandbox.
COLLECTION = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
PATH = f"{COLLECTION}/{NAME}"
FAULTS = ("down", "throttled", "unauthorized", "forbidden", "missing")
"""In the order in which a pull meets them: a throttled registry does not say what it lacks."""

_RULE = re.compile(r"(\S+)(?:\s+until\s+(\S.*))?")


@dataclass(frozen=True)
class Rule:
    """One line of the ConfigMap: a fault, for the images that match a pattern."""

    fault: str
    pattern: str
    until: datetime | None

    def applies(self, image: str, now: datetime) -> bool:
        return (self.until is None or now < self.until) and fnmatchcase(image, self.pattern)


def read_rules(data: Mapping[str, str]) -> tuple[list[Rule], list[str]]:
    """The rules in the ConfigMap's data, first to apply first, and what is wrong with the rest."""
    rules = []
    problems = [f"{key!r} is none of {', '.join(FAULTS)}" for key in data if key not in FAULTS]
    for fault in FAULTS:
        for line in data.get(fault, "").removeprefix("\ufeff").splitlines():
            try:
                if line.strip():
                    rules.append(_read_rule(fault, line.strip()))
            except (ValueError, OverflowError):
                problems.append(
                    f"{fault}: {line[:200]!r} is neither 'PATTERN' "
                    "nor 'PATTERN until 2030-01-31T12:00:00Z'"
                )
    return rules, problems


def _read_rule(fault: str, line: str) -> Rule:
    if not (parts := _RULE.fullmatch(line)):
        raise ValueError(line)
    until = datetime.fromisoformat(parts[2]) if parts[2] else None
    return Rule(fault, parts[1], until and until.replace(tzinfo=until.tzinfo or UTC))


class Registry:
    """A sandbox's registry, which fails the pulls that match a pattern, for `seconds` or for good.

    A change holds for every pull that starts after the call returns.
    """

    def __init__(self, api: BlockingApi) -> None:
        self._api = api

    def missing(self, pattern: str, seconds: float | None = None) -> None:
        """Answer "not found"."""
        self._add("missing", pattern, seconds)

    def throttle(self, pattern: str, seconds: float | None = None) -> None:
        """Answer 429 Too Many Requests."""
        self._add("throttled", pattern, seconds)

    def unauthorized(self, pattern: str, seconds: float | None = None) -> None:
        """Answer 401 Unauthorized."""
        self._add("unauthorized", pattern, seconds)

    def forbidden(self, pattern: str, seconds: float | None = None) -> None:
        """Answer 403 Forbidden."""
        self._add("forbidden", pattern, seconds)

    def down(self, pattern: str, seconds: float | None = None) -> None:
        """Refuse the connection."""
        self._add("down", pattern, seconds)

    def clear(self, pattern: str | None = None) -> None:
        """Remove the rules with this very pattern, or all rules."""
        self._edit(lambda data: {k: _without(pattern, v) for k, v in data.items() if pattern})

    def _add(self, fault: str, pattern: str, seconds: float | None) -> None:
        if pattern.split() != [pattern]:
            raise SandboxError(f"{pattern!r} is not an image pattern; write one like 'team/app:*'")
        rule = pattern
        if seconds is not None:
            if not 0 <= seconds < math.inf:
                raise SandboxError(f"seconds must be a number, 0 or more, not {seconds!r}")
            rule += f" until {(datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()}"
        self._edit(lambda data: data | {fault: f"{_without(pattern, data.get(fault, ''))}{rule}\n"})

    def _edit(self, change: Callable[[dict[str, str]], dict[str, str]]) -> None:
        code = 409
        while code == 409:  # somebody else's edit came between our read and our write
            code, body = self._api.call("GET", PATH)
            if code == 200:
                faults = json.loads(body)
                faults["data"] = change(faults.get("data", {}))
                code, body = self._api.call("PUT", PATH, faults)
            elif code == 404:
                faults = {"metadata": {"name": NAME}, "data": change({})}
                code, body = self._api.call("POST", COLLECTION, faults)
        if code not in (200, 201):
            raise SandboxError(f"cannot change the registry: {body.decode(errors='replace')}")


def _without(pattern: str, rules: str) -> str:
    return "".join(f"{line}\n" for line in rules.splitlines() if line.split()[:1] != [pattern])
