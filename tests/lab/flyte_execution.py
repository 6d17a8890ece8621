"""One Flyte execution, as the admin server's HTTP API reports it."""

from dataclasses import dataclass, field
from typing import Any

import requests

from tests.lab.api import Json, direct_session
from tests.lab.cluster import Lab

DOMAIN = "development"
ENDED = ("SUCCEEDED", "FAILED", "ABORTED", "TIMED_OUT")
EVERYTHING = {"limit": 10_000}


class Admin:
    def __init__(self, url: str) -> None:
        self.url = url
        self._session = direct_session()
        self._session.headers["Accept"] = "application/json"  # Fields then come in snake_case.

    def call(self, method: str, path: str, **options: Any) -> Json:
        response = self._session.request(method, f"{self.url}/api/v1/{path}", timeout=90, **options)
        if not response.ok:
            raise requests.HTTPError(f"{method} {path}: {response.text}", response=response)
        return response.json()


@dataclass(frozen=True)
class Attempt:
    """One try at a node's task. `raw` is the whole task execution, with a map's items."""

    node: str
    number: int
    phase: str
    error: Json | None  # `code`, `message`, and `kind`: USER or SYSTEM.
    reasons: list[str]
    raw: Json = field(repr=False)


@dataclass(frozen=True)
class Execution:
    """Every method asks the server afresh."""

    lab: Lab = field(repr=False)
    admin: Admin = field(repr=False)
    project: str
    name: str

    @property
    def namespace(self) -> str:
        return f"{self.project}-{DOMAIN}"

    def get(self) -> Json:
        return self.admin.call("GET", f"executions/{self._id}")

    def phase(self) -> str:
        return self.get()["closure"].get("phase", "UNDEFINED")

    def error(self) -> str:
        """The message that the execution failed with, or nothing."""
        return (self.get()["closure"].get("error") or {}).get("message", "")

    def wait(self, timeout: float = 300) -> str:
        """Return the phase once the execution has ended, well or not."""
        self.lab.wait_for(
            lambda: self.phase() in ENDED,
            timeout,
            what=lambda: f"execution {self.name} to end: {self.attempts()}",
            interval=0.5,
        )
        return self.phase()

    def outputs(self) -> Json:
        """Outputs by name. Primitives, lists and maps become Python values."""
        data = self.admin.call("GET", f"data/executions/{self._id}")
        return plain({"map": data.get("full_outputs") or {}})

    def nodes(self, parent: str | None = None) -> list[Json]:
        """Node executions, with those of sub-workflows and dynamic tasks."""
        query = EVERYTHING | {"unique_parent_id": parent}
        found = []
        page = self.admin.call("GET", f"node_executions/{self._id}", params=query)
        for node in page.get("node_executions", ()):
            found.append(node)
            if (node.get("metadata") or {}).get("is_parent_node"):
                found += self.nodes(node["id"]["node_id"])
        return found

    def attempts(self, node: str | None = None) -> list[Attempt]:
        """The attempts of one node, such as `n0`, or of all, in order."""
        found = []
        for name in [node] if node else [each["id"]["node_id"] for each in self.nodes()]:
            page = self.admin.call("GET", f"task_executions/{self._id}/{name}", params=EVERYTHING)
            for task in page.get("task_executions", ()):
                closure = task["closure"]
                number = task["id"].get("retry_attempt", 0)
                reasons = [reason.get("message", "") for reason in closure.get("reasons", ())]
                phase = closure.get("phase", "UNDEFINED")
                found.append(Attempt(name, number, phase, closure.get("error"), reasons, task))
        return sorted(found, key=lambda attempt: (attempt.node, attempt.number))

    def pods(self) -> list[Json]:
        return self.lab.api.list("pods", self.namespace, labels=f"execution-id={self.name}")

    def abort(self, cause: str = "aborted by a test") -> None:
        self.admin.call("DELETE", f"executions/{self._id}", json={"cause": cause})

    @property
    def _id(self) -> str:
        return f"{self.project}/{DOMAIN}/{self.name}"


def plain(literal: Json) -> Any:
    match literal:
        case {"map": inner}:
            return {name: plain(value) for name, value in inner.get("literals", {}).items()}
        case {"collection": inner}:
            return [plain(value) for value in inner.get("literals", ())]
        case {"scalar": {"union": {"value": value}}}:
            return plain(value)
        case {"scalar": {"none_type": _}}:
            return None
        case {"scalar": {"primitive": {"integer": digits}}}:
            return int(digits)
        case {"scalar": {"primitive": primitive}}:
            return next(iter(primitive.values()))
    return literal
