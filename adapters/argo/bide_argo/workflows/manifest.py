"""Argo's four workflow kinds as plain data, and the small edits that every rewrite needs.

Nothing here knows every field of Argo's, which is why no field can be lost.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from bide.adapter import HARDEN_ANNOTATION as HARDEN_ANNOTATION
from bide.adapter import IGNORE_ANNOTATION, BideError, excerpt, says_no
from bide.adapter.commands import check_data
from bide_argo.workflows import sensors

Data = dict[str, Any]

API_VERSION = "argoproj.io/v1alpha1"
RECORD_ANNOTATION = "bide/hardened"
RECORD_VERSION = 1

LOOPS = ("withItems", "withParam", "withSequence")
POD_KINDS = ("container", "script", "containerSet", "resource", "data")

KINDS = ("Workflow", "WorkflowTemplate", "ClusterWorkflowTemplate", "CronWorkflow")
# In Argo's full CRDs: the templates of one workflow, and the tasks of one DAG.
MOST_TEMPLATES = MOST_TASKS = 200
_LONGEST_NAME = 128

# Who can starve whom is a question about pairs of steps, so their number needs a limit of its own.
_MOST_STEPS = 5000
_MOST_LOOPS = 200
DEEPEST_CALLS = 50
WORKFLOW_LIMITS = (
    f"An Argo workflow may have {_MOST_STEPS:,} templates, steps and tasks in all, "
    f"{_MOST_LOOPS} loops in one template, and templates that call each other {DEEPEST_CALLS} deep."
)


class HardenError(BideError, ValueError):
    """A workflow that cannot be read. The message names the place."""


class LeftAlone(Exception):
    """The refusal of a rewrite that would not keep the meaning. The message says why."""


class Topic(StrEnum):
    """What a note is about."""

    RETRIES = "retries"
    FAN_OUT = "fan-out"
    QUOTA = "quota"
    LEFT_ALONE = "left alone"
    UNRESOLVED = "unresolved"
    SUMMARY = "summary"


@dataclass(frozen=True)
class Note:
    """One thing that hardening did, or did not do and why."""

    workflow: str
    template: str
    """Empty when the note is about the whole workflow."""
    topic: Topic
    text: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.workflow, self.template, self.topic, self.text)))


@dataclass(eq=False)
class Manifest:
    """One workflow object, which the rewrites change in place."""

    data: Data
    origin: str = ""
    notes: dict[Note, None] = field(default_factory=dict)
    """In order, and each once."""
    obstacle: str = ""
    """Why it must stay as it is, though it has not opted out."""

    @property
    def kind(self) -> str:
        return str(self.data["kind"])

    @property
    def name(self) -> str:
        metadata = section(self.data, "metadata")
        return str(metadata.get("name") or metadata.get("generateName") or "")

    @property
    def spec(self) -> Data:
        if self.kind == "CronWorkflow":
            return section(self.data, "spec", "workflowSpec")
        return section(self.data, "spec")

    @property
    def templates(self) -> list[Data]:
        return self.spec.get("templates") or []

    @property
    def is_library(self) -> bool:
        """Whether workflows that we cannot see may call its templates."""
        return self.kind.endswith("Template")

    @cached_property
    def opts_out(self) -> bool:
        return refuses(self.data) or refuses({"metadata": self.spec.get("podMetadata")})

    @property
    def refuses(self) -> bool:
        return self.opts_out or bool(self.obstacle)

    @property
    def refusal(self) -> str:
        """Why it is not hardened, if it `refuses`."""
        return self.obstacle or "it refuses hardening"

    def note(self, template: str, topic: Topic, text: str) -> None:
        self.notes[Note(f"{self.kind} {self.name}".rstrip(), str(template), topic, text)] = None

    def check_size(self) -> None:
        """Raise HardenError above the limits on steps and loops. Wrappers do not count."""
        size, pending = 0, [(t["name"], t) for t in self.templates if "role" not in record(t)]
        for name, template in pending:
            steps = calls(template)
            size += 1 + len(steps)
            pending += ((name, each["inline"]) for each in steps if each.get("inline"))
            if (loops := sum(map(is_loop, steps))) > _MOST_LOOPS:
                problem = f"template {name} has {loops:,} loops, and the limit is {_MOST_LOOPS}"
                raise HardenError(f"{self.kind} {self.name}: {problem}")
        if size > _MOST_STEPS:
            problem = f"it has {size:,} templates and steps, and the limit is {_MOST_STEPS:,}"
            raise HardenError(f"{self.kind} {self.name}: {problem}")

    def check_room(self) -> None:
        """Raise LeftAlone if one more template would make Argo refuse the workflow."""
        if len(self.templates) == MOST_TEMPLATES:
            raise LeftAlone(f"Argo allows {MOST_TEMPLATES} templates, and this needs one more")

    def free_name(self, wanted: str) -> str:
        """A name for one more template."""
        self.check_room()
        return unique(wanted[: _LONGEST_NAME - 8], {t["name"] for t in self.templates})


def objects_in(document: object) -> Iterator[Data]:
    """Argo's objects in a document, which may be a `List`, or something else altogether."""
    if isinstance(document, list):
        for item in document:
            yield from objects_in(item)
    elif isinstance(document, dict):
        if str(document.get("kind")).endswith("List"):
            yield from objects_in(document.get("items"))
        elif str(document.get("apiVersion")).startswith("argoproj.io/"):
            yield document


def workflows_with_obstacles(document: object) -> Iterator[tuple[Data, str]]:
    """The workflow objects in a document or in its Sensors, each with its `Manifest.obstacle`."""
    for found in objects_in(document):
        if found.get("kind") in KINDS:
            yield found, ""
        for _, source, paths in sensors.triggers(found):
            for workflow in workflows_in(section({"source": source}, "source", "resource")):
                yield workflow, sensors.obstacle(paths)


def workflows_in(document: object) -> Iterator[Data]:
    return (workflow for workflow, _ in workflows_with_obstacles(document))


def section(data: Mapping[str, Any], *path: str) -> Data:
    """The mapping at `path`, or an empty one."""
    found: Any = data
    for key in path:
        found = found.get(key)
        if not isinstance(found, dict):
            return {}
    return found  # type: ignore[no-any-return]


def put(data: Data, key: str, value: object, *, after: str | None = None) -> None:
    """Set a key. A new one goes behind `after`, or last."""
    if key in data or after not in data:
        data[key] = value
        return
    entries = list(data.items())
    entries.insert(list(data).index(after) + 1, (key, value))
    data.clear()
    data.update(entries)


def fresh(value: Any) -> Any:
    """A deep copy that is tied to no place in a file."""
    if isinstance(value, dict):
        return {str(key): fresh(each) for key, each in value.items()}
    return [fresh(each) for each in value] if isinstance(value, list) else value


def strings(value: object) -> Iterator[str]:
    """Every string value at any depth."""
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict):
            pending.extend(reversed(each.values()))
        elif isinstance(each, list):
            pending.extend(reversed(each))


def unique(wanted: str, taken: set[str]) -> str:
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}-{number}"
    return name


def is_composite(template: Data) -> bool:
    return template.get("steps") is not None or template.get("dag") is not None


def calls(template: Data) -> list[Data]:
    """The steps or DAG tasks of a template."""
    if template.get("steps"):
        return [step for group in template["steps"] for step in group or ()]
    return section(template, "dag").get("tasks") or []


def hooks(holder: Data) -> dict[str, Data]:
    """The exit handler and the hooks of a spec, a step or a task, each as a call, by its field."""
    handler = {"onExit": {"template": holder["onExit"]}} if holder.get("onExit") else {}
    return handler | {f"hooks.{k}": hook for k, hook in section(holder, "hooks").items() if hook}


def is_loop(call: Data) -> bool:
    return bool(call.get("withItems") or call.get("withParam") or call.get("withSequence"))


def named(data: Data, *path: str) -> dict[str, Data]:
    """A list of parameters or artifacts, by name."""
    return {str(each.get("name")): each for each in section(data, *path[:-1]).get(path[-1]) or ()}


def has_default(parameter: Data) -> bool:
    return any(parameter.get(key) is not None for key in ("value", "default", "valueFrom"))


def switch(data: Data, key: str) -> bool | None:
    """An annotation or label that is on or off, or None if it is absent."""
    places = (("metadata", "annotations"), ("metadata", "labels"), ("annotations",))
    for place in places:
        if (value := section(data, *place).get(key)) is not None:
            return not says_no(value)
    return None


def refuses(data: Data) -> bool:
    if "metadata" not in data and "annotations" not in data:
        return False
    return switch(data, IGNORE_ANNOTATION) is True or switch(data, HARDEN_ANNOTATION) is False


def annotate(data: Data, holder: str, key: str, value: str, *, after: str | None = None) -> None:
    if not data.get(holder):
        put(data, holder, {}, after=after)
    if not data[holder].get("annotations"):
        data[holder]["annotations"] = {}
    data[holder]["annotations"][key] = value


def unannotate(data: Data, holder: str, key: str) -> None:
    annotations = section(data, holder, "annotations")
    if annotations.pop(key, None) is not None and not annotations:
        del data[holder]["annotations"]
        if not data[holder]:
            del data[holder]


def parse_json(text: str) -> Any:
    """JSON that a workflow holds in a string, within the limits on a file. Raises ValueError."""
    try:
        found = json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    check_data(found)
    return found


def record(data: Data) -> Data:
    """What an earlier hardening wrote down about a template or a workflow."""
    text = section(data, "metadata", "annotations").get(RECORD_ANNOTATION)
    if text is None:
        return {}
    try:
        found = parse_json(text)
        if found.pop("version") == RECORD_VERSION:
            return dict(found)
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise HardenError(
        f"this bide cannot read the annotation {RECORD_ANNOTATION}: {excerpt(repr(text), 200)}; "
        "upgrade bide, or remove the annotation"
    )


def set_record(data: Data, **fields: object) -> None:
    text = json.dumps({"version": RECORD_VERSION, **fields}, separators=(",", ":"))
    annotate(data, "metadata", RECORD_ANNOTATION, text, after="name")
