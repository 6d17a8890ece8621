"""The Sensors of Argo Events, whose triggers hold the workflows that they submit."""

import re
from collections.abc import Iterator
from typing import Any

# A trigger's parameter writes to a path in its workflow. Hardening moves or rewrites these.
_REWRITTEN = re.compile(
    r"\bspec(\.templates(\.\d+)?)?$"
    r"|\bspec\.(templates\.\d+\.)?(steps|dag|parallelism|retryStrategy|templateDefaults)\b"
)


def triggers(sensor: dict[str, Any]) -> Iterator[tuple[str, Any, list[str]]]:
    """Each trigger that creates an object: its name, its `source`, and its parameters' paths."""
    for trigger in _list(sensor.get("kind") == "Sensor" and _field(sensor.get("spec"), "triggers")):
        template = _field(trigger, "template")
        for kind, creates in (("argoWorkflow", "submit"), ("k8s", "create")):
            action = _field(template, kind)
            if action and str(_field(action, "operation") or creates).lower() == creates:
                parameters = _list(_field(action, "parameters")) + _list(trigger.get("parameters"))
                paths = [str(_field(each, "dest")) for each in parameters]
                source = _field(action, "source")
                if kind == "argoWorkflow" or _field(source, "resource"):
                    yield str(_field(template, "name")), source, paths


def out_of_reach(sensor: dict[str, Any]) -> Iterator[str]:
    """A sentence on each trigger whose workflow is not written out in the Sensor."""
    for name, source, _ in triggers(sensor):
        if not _field(source, "resource"):
            yield f"trigger {name} is skipped, as its workflow is not under source.resource"


def obstacle(paths: list[str]) -> str:
    """Why a trigger's workflow must stay as it is written, or "" if it need not."""
    path = next(filter(_REWRITTEN.search, paths), None)
    return f"its trigger writes to {path}, which hardening could move or rewrite" if path else ""


def _field(holder: object, key: str) -> Any:
    return holder.get(key) if isinstance(holder, dict) else None


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
