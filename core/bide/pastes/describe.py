"""What `kubectl describe pod` prints, whole or in part.

The fields are known by their names. Indentation, which a paste may have lost, serves only to pass
over a container's command and environment, and to find the end of its last message.
"""

import re
from collections import defaultdict

from msgspec.structs import replace

from bide.pastes import events as event_tables
from bide.pastes.messages import deleted
from bide.pastes.replay import is_about_a_pod, with_events
from bide.pastes.terms import Detail, Format, Paste, Sighting
from bide.verdicts.lines import UNNAMED, UNSTATED, phase_of
from bide.verdicts.objects import (
    Condition,
    Container,
    ContainerState,
    ContainerStatus,
    Metadata,
    OwnerReference,
    Pod,
    PodSpec,
    PodStatus,
    Resources,
    Running,
    Terminated,
    Waiting,
)

_PHASE = r"(Pending|Running|Succeeded|Failed|Unknown|Terminating)\b"
_OPENING = re.compile(
    rf"Name: +\S+$|Status: +{_PHASE}|(Init )?Containers:$"
    r"|(Last )?State: +(Waiting|Running|Terminated)$"
)
_FIELD = re.compile(r"([A-Za-z][\w ./-]{0,320}|\d[\w.-]{0,62}):(?: +(.*))?$")
_CONTAINER_NAME = re.compile(r"[a-z0-9-]{1,63}")
_FIRST_OF_CONTAINER = re.compile(r"(Container ID|Image|State):")
_AFTER_NAME = re.compile(r"(Namespace|Priority|Node|Status):")
_CONDITION = re.compile(r"([A-Z]\w+) +(True|False|Unknown)$")
_SECTIONS = ("Init Containers", "Containers", "Ephemeral Containers", "Conditions", "Volumes")
_POD_FIELDS = {
    *("Name", "Namespace", "Priority", "Node", "Start Time", "Labels", "Annotations", "Status"),
    *("Reason", "Message", "IP", "IPs", "Controlled By", "NominatedNodeName", "QoS Class"),
    *("Service Account", "SeccompProfile", "Node-Selectors", "Tolerations", "Readiness Gates"),
    *("Termination Grace Period", "Resources", *_SECTIONS),
}
_UNSCHEDULED = ("PodScheduled", "False")
_STATES = ("State", "Last State")
_GROUPS = {
    **dict.fromkeys(_STATES, r"Reason|Message|Exit Code|Signal|Started|Finished"),
    **dict.fromkeys(("Limits", "Requests"), r"[a-z][\w./-]*"),
}

Fields = dict[str, str]


class _Container:
    """The fields of one container. Those of a state, or of its resources, are in `groups`."""

    def __init__(self, name: str, section: str) -> None:
        self.name, self.section = name, section
        self.fields: Fields = {}
        self.groups: dict[str, Fields] = defaultdict(dict)
        self._indent: int | None = None
        self._field = ""
        # The indentation of the `Message:` whose text is still going on.
        self.message_at: int | None = None

    def take(self, indent: int, key: str, value: str) -> None:
        if self._indent is None:
            self._indent = indent
        if (members := _GROUPS.get(self._field)) and re.fullmatch(members, key):
            self.groups[self._field][key] = value
            self.message_at = indent if key == "Message" else None
        elif indent <= self._indent:
            self._field = key
            self.fields.setdefault(key, value)

    def take_message(self, indent: int, text: str) -> bool:
        """Whether the line is more of a termination message, which is printed as it is."""
        assert self.message_at is not None
        if text.startswith("Exit Code:") and indent == self.message_at:
            return False
        if text.startswith(("Ready:", "Restart Count:")) and indent == self._indent:
            self.message_at = None
            return False
        group = self.groups[self._field]
        group["Message"] = f"{group['Message']}\n{text}"[:8000]
        return True

    def holds(self, indent: int) -> bool:
        """Whether a line lies within one of its fields."""
        return self._indent is not None and indent > self._indent

    def spec(self, is_sidecar: bool = False) -> Container:
        resources = Resources({**self.groups["Requests"]}, {**self.groups["Limits"]})
        policy = "Always" if is_sidecar else ""
        return Container(self.name, self.fields.get("Image", ""), policy, resources)

    def status(self) -> ContainerStatus | None:
        shown = [self._state(key) for key in _STATES if key in self.fields]
        if not shown:
            return None
        state, last = (*shown, ContainerState())[:2]
        restarts = _number(self.fields.get("Restart Count", ""))
        return ContainerStatus(
            self.name, self.fields.get("Image") or UNNAMED, state, last, restarts
        )

    def _state(self, key: str) -> ContainerState:
        group = self.groups[key]
        reason, message = group.get("Reason", ""), group.get("Message", "").strip()
        if self.fields[key].startswith("Running"):
            return ContainerState(running=Running())
        if not self.fields[key].startswith("Terminated"):
            return ContainerState(Waiting(reason, message))
        code = _number(group.get("Exit Code", "0" if reason == "Completed" else ""))
        return ContainerState(terminated=Terminated(code, reason, message))


class _Description:
    """The fields of one described object, which may turn out to be no pod."""

    def __init__(self) -> None:
        self.fields: Fields = {}
        self.more: dict[str, list[str]] = defaultdict(list)  # the further lines of a field
        self.containers: list[_Container] = []
        self.container: _Container | None = None
        self._field = ""

    def take(self, indent: int, text: str, following: str, is_outer: bool) -> bool:
        """Take a line, and say whether it surely belongs to a description."""
        container = self.container
        if container and container.message_at is not None and container.take_message(indent, text):
            return True
        key, value = found.groups("") if (found := _FIELD.match(text)) else ("", "")
        is_within = container is not None and container.holds(indent)
        if not (value or is_within) and self._is_container(key, following):
            self._begin(key)
        elif key in _SECTIONS and not is_within and (is_outer or self.containers):
            self._field, self.container = key, None
            self.fields[key] = ""
        elif container or (key in _STATES and self._field not in ("Annotations", "Volumes")):
            if key:
                (container or self._begin(UNNAMED)).take(indent, key, value)
        elif key in _POD_FIELDS and key not in self.fields and self._is_in_head(is_outer):
            self._field = key
            self.fields[key] = value
        else:
            self.more[self._field].append(text)
        return not is_outer or key[:1].isupper() or bool(_CONDITION.match(text))

    def _is_in_head(self, is_outer: bool) -> bool:
        is_nested = not is_outer and self._field in ("Annotations", "Labels")
        return not is_nested and self._field not in _SECTIONS

    def _is_container(self, key: str, following: str) -> bool:
        is_name = bool(_CONTAINER_NAME.fullmatch(key) and _FIRST_OF_CONTAINER.match(following))
        return is_name and self._field != "Volumes"

    def _begin(self, name: str) -> _Container:
        self.container = _Container(name, self._field)
        self.containers.append(self.container)
        return self.container

    def pod(self, namespace: str, name: str) -> Pod | None:
        fields = self.fields
        inits = [each for each in self.containers if each.section == "Init Containers"]
        regular = [each for each in self.containers if not each.section.endswith(" Containers")]
        status = PodStatus(
            reason=fields.get("Reason", ""),
            message=" ".join([fields.get("Message", ""), *self.more["Message"]]).strip(),
            nominated_node_name=fields.get("NominatedNodeName", ""),
            conditions=self._conditions(),
            init_container_statuses=tuple(filter(None, (each.status() for each in inits))),
            container_statuses=tuple(filter(None, (each.status() for each in regular))),
        )
        phase = found[1] if (found := re.match(_PHASE, fields.get("Status", ""))) else ""
        # A claim can be Pending too.
        is_pods = phase != "Pending" or "Node" in fields or self.containers or status.reason
        if not (status.container_statuses or status.init_container_statuses or (phase and is_pods)):
            return None
        sidecars = _sidecars(status)
        node = fields.get("Node", "").partition("/")[0].removeprefix("<none>")
        spec = PodSpec(
            tuple(each.spec() for each in regular),
            tuple(each.spec(each.name in sidecars) for each in inits),
            node or ("the node" if phase == "Running" else ""),
        )
        status = replace(status, phase=phase_of(status) if phase in ("", "Terminating") else phase)
        pod = Pod(self._metadata(namespace, name), spec, status)
        return deleted(pod) if phase == "Terminating" else pod

    def _metadata(self, namespace: str, name: str) -> Metadata:
        kind, _, owner = self.fields.get("Controlled By", "").partition("/")
        labels = (line.partition("=") for line in self._lines("Labels"))
        # kubectl cuts a long annotation short, and puts it on lines of its own.
        annotations = (line.partition(": ") for line in self._lines("Annotations"))
        return Metadata(
            name=self.fields.get("Name", name),
            namespace=self.fields.get("Namespace", namespace),
            labels={key: value for key, found, value in labels if found},
            annotations={key: value for key, found, value in annotations if found},
            owner_references=(OwnerReference(kind=kind, name=owner, controller=True),) * bool(kind),
        )

    def _lines(self, key: str) -> list[str]:
        return [self.fields.get(key, ""), *self.more[key]]

    def _conditions(self) -> tuple[Condition, ...]:
        """Without its message, that a pod is unscheduled says no more than that it has no node."""
        rows = filter(None, map(_CONDITION.match, self.more["Conditions"]))
        return tuple(Condition(row[1], row[2]) for row in rows if row.groups() != _UNSCHEDULED)


def _sidecars(status: PodStatus) -> set[str]:
    """kubectl does not mark a sidecar. It is an init container that did not hold up the next."""
    sidecars, is_passed = set(), Condition("Initialized", "True") in status.conditions
    for each in reversed(status.init_container_statuses + status.container_statuses):
        waiting, ended = each.state.waiting, each.state.terminated
        if is_passed and not (ended and ended.exit_code == 0):
            sidecars.add(each.name)
        is_lost = ended is not None and ended.reason == "ContainerStatusUnknown"
        is_passed |= not (is_lost or (waiting and waiting.is_routine))
    return sidecars


def _number(text: str) -> int:
    return int(text) if re.fullmatch(r"-?\d{1,10}", text) else UNSTATED


def _scan(paste: Paste, start: int) -> tuple[_Description, int]:
    """The description that starts at this line, and where it ends."""
    description = _Description()
    # A selection often leaves out the indentation of its first line.
    margin = paste.indent(start + 1 if _is_first(paste, start) else start)
    end = start + 1
    for at in range(start, len(paste.lines)):
        if not (text := paste.text(at)):
            continue
        indent = paste.indent(at)
        if at > start and _is_over(paste, at, description.container, indent <= margin):
            return description, at if event_tables.FORMAT.opening.match(text) else end
        if description.take(indent, text, paste.text(at + 1), indent <= margin):
            end = at + 1
    return description, end


def _is_first(paste: Paste, at: int) -> bool:
    """Whether this is the name of an object, and not that of a volume's source."""
    return paste.text(at).startswith("Name:") and bool(_AFTER_NAME.match(paste.text(at + 1)))


def _is_over(paste: Paste, at: int, container: _Container | None, is_outer: bool) -> bool:
    text = paste.text(at)
    if container and container.holds(paste.indent(at)) and not is_outer:
        return False
    if _is_first(paste, at) or event_tables.FORMAT.opening.match(text) or paste.is_break(at):
        return True
    if not is_outer or (container and container.message_at is not None) or text.startswith("..."):
        return False
    if (field := _FIELD.match(text)) and (field[1] in _POD_FIELDS or field[1] in _STATES):
        return False
    return not paste.text(at - 1) or paste.is_new(at)


def _read(paste: Paste, at: int) -> int:
    description, end = _scan(paste, at)
    pod = description.pod(paste.namespace, paste.pod)
    events, after = event_tables.read_section(paste, end)
    if events and events[0].involved_object.name:  # they are a table of their own
        events, after = [], end
    if pod is None:
        paste.unused += paste.lines[at:end]
        paste.pod = description.fields.get("Name", paste.pod) if is_about_a_pod(events) else ""
        return end
    for reader in paste.readers:
        pod = reader.label(pod)
    meta = pod.metadata
    paste.add(Sighting(with_events(pod, events), Detail.DESCRIPTION, meta.namespace, meta.name))
    return after


def _read_container(paste: Paste, at: int) -> int:
    return _read(paste, at) if _FIRST_OF_CONTAINER.match(paste.text(at + 1)) else at


FORMAT = Format(_OPENING, _read)
# Many a line looks like a container's name, so this one does not count as the start of a paste.
CONTAINER_FORMAT = Format(re.compile(rf"{_CONTAINER_NAME.pattern}:$"), _read_container)
