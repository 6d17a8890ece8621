"""The log of Argo's controller, as text or as JSON. A later line of a step outdates an earlier."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from bide.adapter import UNREADABLE, fnv32
from bide.adapter.pastes import Format, Paste, Sighting, observe_line
from bide_argo.pastes.steps import FAILED, OF_OTHERS, ROUTINE, sighting_of
from bide_argo.why.messages import read_failure

_OPENING = re.compile(
    r'(?=.{0,4000}?(?:\bmsg=|"msg": ?"))(?=.*?(?:\bworkflow=|"workflow": ?"|\bkind=Workflow))'
)
_FIELD = re.compile(r'(?<!\S)([\w.]{1,60})=("(?:[^"\\]|\\.)*+"?|\S*)')
_NODE = r"(?:(?P<name>\S.{0,2000}?) \((?P<id>[a-z0-9.-]+)\)|(?P<only>[a-z0-9.-]+))"
# Before Argo 4, the facts are in the sentence.
_SENTENCES = tuple(
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"Updated phase \w* -> (?P<toPhase>\w+)",
        r"Updated message .*? -> (?P<toMessage>.*)",
        rf"(?:Updating )?node {_NODE} message: (?P<message>.*)",
        rf"(?:Updating )?node {_NODE} (?:phase|status) \w* -> (?P<phase>\w+)",
        rf"\w+ node {_NODE} initialized (?P<phase>\w+)(?: \(message: (?P<message>.*)\))?",
        r"Mark node (?P<name>.{1,2000}?) as (?P<phase>Pending), due to: (?P<message>.*)",
        r"Pod (?P<phase>failed): (?P<message>.*)",
        r"Created pod: (?P<name>.{1,2000}) \((?P<pod>[a-z0-9.-]+)\)",
    )
)
_EVENT = re.compile(
    r"(?P<phase>Failed|Error|Succeeded) node (?P<name>(?:[^\s(]|\([^)]{0,2000}\)){1,500}?)"
    r"(?:: (?P<message>.*))?$",
    re.DOTALL,
)
_IMPLIED_PHASES = {
    "Pod failed": "Failed",
    "Mark error node": "Error",
    "marking node as error": "Error",
    "marking node as pending": "Pending",
}
_PART = re.compile(r"[.[(]")  # where the name of a group ends, within that of a step
_TRY = re.compile(r"\(\d+\)")


@dataclass
class _Node:
    """The last that the log says of one node, or of the workflow."""

    phase: str = ""
    message: str = ""
    name: str = ""
    pod: str = ""
    was_troubled: bool = False

    def take(self, phase: str, message: str | None) -> None:
        if phase in ("Running", "Succeeded") and phase != self.phase:
            self.message = ""
        # "Pod failed" is also said of a node whose phase is Error.
        self.phase = self.phase if (self.phase, phase) == FAILED[::-1] else phase or self.phase
        if message is not None:
            is_wrapped = message.lstrip().startswith("(message: ")
            self.message = message.strip()[len("(message: ") : -1] if is_wrapped else message
            is_routine = self.message in ROUTINE or self.phase in ("Skipped", "Omitted")
            self.was_troubled |= not (is_routine or OF_OTHERS.match(self.message))

    @property
    def likely_phase(self) -> str:
        """An excerpt may hold a message, and not the change of phase that came with it."""
        if self.phase in ("", "Pending", "Running") and read_failure(self.message, ""):
            return "Failed"
        return self.phase or "Pending"


class _Workflow:
    """What the log says of one workflow. A node is known by the hash that ends its ID."""

    def __init__(self, namespace: str, name: str) -> None:
        self._namespace, self._name = namespace, name
        self._whole = _Node()
        self._nodes: dict[str, _Node] = defaultdict(_Node)
        self._last_error = ""

    def take(self, fields: dict[str, str]) -> None:
        said = fields["msg"]
        found = next(filter(None, (each.match(said) for each in _SENTENCES)), None)
        found = found or (_EVENT.match(fields.get("message", "")) if "reason" in fields else None)
        if found:
            stated = {key: value for key, value in found.groupdict().items() if value is not None}
            fields = {k: v for k, v in fields.items() if k not in ("message", "phase")} | stated

        def first(*keys: str) -> str | None:
            return next((fields[key] for key in keys if key in fields), None)

        name, pod = first("name", "nodeName") or "", first("pod", "podName") or ""
        named = first("id", "only", "nodeID", "node") or pod
        phase = first("new.phase", "updated.phase", "toPhase", "phase") or ""
        phase = _IMPLIED_PHASES.get(said, phase.capitalize())
        message = first("new.message", "updated.message", "toMessage", "message")
        message = first("error", "message") if said in _IMPLIED_PHASES else message
        if named or name:
            node = self._nodes[self._key(named) if named else self._key_of_name(name)]
            node.name = name or node.name or fields.get("displayName", "")
            node.pod = pod or node.pod
            node.take(phase, message)
        elif "toPhase" in fields or "toMessage" in fields:
            self._whole.take(phase, message)
        if observe_line(error := fields.get("error") or said):
            self._last_error = error

    def _key(self, named: str) -> str:
        return "" if named == self._name else named.rpartition("-")[2]

    def _key_of_name(self, name: str) -> str:
        """The hash that Argo makes of a node's name."""
        return "" if name == self._name else str(fnv32(name))

    def sightings(self) -> Iterator[Sighting]:
        """The steps that were in trouble at any time, or else the workflow."""
        # A node that retries a step repeats the message of its last try.
        of_pods = {node.message for node in self._nodes.values() if node.pod or node.name}
        tries: dict[str, list[_Node]] = defaultdict(list)
        for key, node in self._nodes.items():
            if node.pod or node.name or node.message not in of_pods or not node.message:
                is_known = node.name.startswith(self._name) or _TRY.search(node.name)
                unnamed = f"{self._name}-{key}".rstrip("-")
                tries[_TRY.sub("", node.name) if is_known else unnamed].append(node)
        troubled = {
            step: max(reversed(nodes), key=lambda node: node.name.endswith(")"))  # its last try
            for step, nodes in tries.items()
            if any(node.was_troubled for node in nodes)
        }
        groups = {step[: cut.start()] for step in troubled for cut in _PART.finditer(step[:2000])}
        troubled = {step: node for step, node in troubled.items() if step not in groups}
        whole = self._whole
        for step, node in troubled.items():
            is_outlived = whole.phase == "Succeeded" and not (node.name and node.phase in FAILED)
            phase = "Succeeded" if is_outlived else node.likely_phase
            yield sighting_of(phase, node.message, self._namespace, node.pod, step)
        is_unexplained = whole.phase in FAILED and whole.was_troubled
        if troubled and not (
            is_unexplained and all(n.phase not in FAILED for n in troubled.values())
        ):
            return
        if not whole.was_troubled:
            whole.message = self._last_error or whole.message
        if whole.phase or whole.message:
            yield sighting_of(whole.likely_phase, whole.message, self._namespace, step=self._name)


def _read(paste: Paste, start: int) -> int:
    """Lines of other workflows, and of other parts of the controller, may come between."""
    workflows: dict[tuple[str, str], _Workflow] = {}
    at = end = start
    while at < len(paste.lines):
        text = paste.text(at)
        if _OPENING.match(text) and "msg" in (fields := _fields(text[:64000])):
            namespace = fields.get("namespace") or fields.get("object.namespace", "")
            key = namespace, fields.get("workflow") or fields.get("object.name", "")
            workflows.setdefault(key, _Workflow(*key)).take(fields)
            end = at + 1
        elif at == start or (text and "msg" not in text and not text.startswith("...")):
            break
        at += 1
    for workflow in workflows.values():
        for sighting in workflow.sightings():
            paste.add(sighting)
    return end


def _read_events(paste: Paste, at: int) -> int:
    """The messages of a workflow's own Events, which name its nodes."""
    workflows: dict[str, _Workflow] = {}
    while found := _EVENT.match(text := paste.text(at)):
        name = _PART.split(found["name"], 1)[0]
        workflow = workflows.setdefault(name, _Workflow("", name))
        workflow.take({"msg": "", "reason": "", "message": text})
        at += 1
    for workflow in workflows.values():
        for sighting in workflow.sightings():
            paste.add(sighting)
    return at


def _fields(line: str) -> dict[str, str]:
    try:
        if line.startswith("{"):
            return {key: str(value) for key, value in json.loads(line).items()}
    except (ValueError, *UNREADABLE):
        return {}
    return {key: _unquoted(value) for key, value in _FIELD.findall(line)}


def _unquoted(value: str) -> str:
    if not value.startswith('"'):
        return value
    text = value[1:].removesuffix('"')
    return re.sub(r"\\(.)", lambda found: "\n" if found[1] == "n" else found[1], text)


FORMAT = Format(_OPENING, _read)
EVENTS_FORMAT = Format(_EVENT, _read_events)
