"""The errors that Flyte's console shows, as the pods that propeller made them from."""

import re

from msgspec.structs import replace

from bide.adapter import Diagnosis, Metadata, Observation, Pod, Terminated, causes, excerpt
from bide.adapter.pastes import (
    NAME,
    UNNAMED,
    Container,
    ContainerState,
    ContainerStatus,
    Detail,
    Format,
    Paste,
    PasteReader,
    PodSpec,
    Sighting,
    deleted,
    ended_by_bide,
    failed_pod,
    named,
    observe_line,
    pod_with,
    waiting_in,
    waiting_status,
)
from bide.adapter.why import read_verdict, terms

# A dynamic task puts this before the error of its own task once more.
_LAST_ERROR = re.compile(r"(?:(?:\[\d+/\d+\] )?currentAttempt done\. Last Error: \w{1,10}::){1,20}")
_NO_MESSAGE = "Pod failed. No message received from kubernetes."
_EXIT = re.compile(
    r"\[([a-z0-9-]{1,63})\] terminated with (?:ExitCode 0\.|exit code \((-?\d{1,10})\)\."
    r"(?: Reason \[(\w{0,63})\]\.)?(?: Message:)?)"
)
_UNREADY = re.compile(
    r"(?:ContainersNot\w{1,20}\|(\w{1,63})\W{1,4})?(Grace period \[\w{1,30}\] exceeded\|)?"
    r"containers with (?:unready|incomplete) status: \[([a-z0-9 -]{1,2000})\]\|(.*)",
    re.DOTALL,
)
_GONE = re.compile(
    rf"resource not found, name \[({NAME})/({NAME})\]|object \[({NAME})/({NAME})\] terminated in"
)
_TIMEOUT = re.compile(r"task (?:execution|active) timeout \[\w{1,30}\] expired")
_RAISED = re.compile(r"Traceback \(most recent call last\)")
_HIDDEN_OOM = "Pod reported success despite being OOMKilled"
# A row of Events that quotes one of these belongs to its table.
_OPENING = re.compile(
    rf"(?!(?:Normal|Warning) ).{{0,600}}?(?:{_LAST_ERROR.pattern}|{_EXIT.pattern}|{_GONE.pattern}"
    rf"|{re.escape(_NO_MESSAGE)}|containers with unready status: \[[a-z0-9 -]{{1,2000}}\]\|"
    rf"|{_TIMEOUT.pattern}|{_HIDDEN_OOM}|Exceeded resourcequota: )"
)
# A plain task's container has its pod's name, which ends with the node and the attempt.
_POD_NAME = re.compile(r"[a-z0-9]+-[a-z0-9-]+-\d+")
_LONGEST = 200  # lines of one error


def _read(paste: Paste, start: int) -> int:
    end = _end_of_error(paste, start)
    text = "\n".join(paste.text(at) for at in range(start, end))[:64000]
    for escaped, plain in (("\\r", ""), ("\\n", "\n"), ('\\"', '"')):  # as in JSON, or in a log
        text = text.replace(escaped, plain)
    seen = _observe(_LAST_ERROR.split(text, 1)[-1].strip())
    if isinstance(seen, Observation):
        paste.add(Sighting.of(seen, Detail.LINE))
    else:
        paste.add(Sighting(seen, Detail.LINE))
    return end


def _end_of_error(paste: Paste, start: int) -> int:
    """Each container's ending starts a line, and the container's own last words follow it."""
    end, names = start + 1, {found[1] for found in _EXIT.finditer(paste.text(start)[:64000])}
    is_open = paste.text(start).endswith(("Message:", "::", "last):"))
    for at in range(start + 1, start + _LONGEST):
        text = paste.text(at)
        if (exited := _EXIT.match(text)) and exited[1] not in names:
            names.add(exited[1])
            end, is_open = at + 1, text.endswith("Message:")
        elif paste.is_break(at) or _OPENING.match(text) or (not is_open and paste.is_new(at)):
            break
        elif is_open and text:
            end = at + 1
        elif not _RAISED.search(paste.text(start)) or paste.is_new(at + 1):
            is_open = False
    return end


def _observe(error: str) -> Observation | Diagnosis:
    exits = list(_EXIT.finditer(error))
    # What follows the first ending, or the start of a traceback, is the application's own text.
    head = error[: exits[0].start()] if exits else error
    if _RAISED.search(head):
        hint = "The task raised this. Flyte's console has the whole traceback."
        return Diagnosis(causes.EXITED, excerpt(head.rpartition("\nMessage:")[2], 300), hint)
    if verdict := read_verdict(head.partition(" denied the request: ")[2]):  # the Gate's
        return verdict
    if ended := ended_by_bide(head[max(0, head.find("bide: ")) :].strip()):
        return ended
    if exits or _NO_MESSAGE in head:
        return _ended_pod(head, exits, error)
    if unready := _UNREADY.search(error):
        return _waiting_pod(*unready.groups(""))
    if gone := _GONE.search(error):
        return named(Observation(deleted()), gone[1] or gone[3], gone[2] or gone[4])
    if _HIDDEN_OOM in error:
        return _own(pod_with(_ended(UNNAMED, Terminated(137, "OOMKilled"))))
    if timeout := _TIMEOUT.search(error):
        hint = "Raise the task's timeout. Waiting counts against it."
        return Diagnosis(causes.DEADLINE_EXCEEDED, timeout[0], hint)
    if known := observe_line(" ".join(error.split())):
        return known
    if "Exceeded resourcequota" in error:  # propeller held the pod back, and did not ask
        return Diagnosis(causes.QUOTA_FULL, excerpt(error), "The pod fits once other pods end.")
    if error.startswith("containers with unready status"):  # an older Flyte says no more
        return Observation(failed_pod(message=error))
    hint = "The message is Flyte's own. Its console has more."
    return Diagnosis(terms.ENGINE_ERROR, excerpt(error) or "no reason is given", hint)


def _ended_pod(head: str, exits: list[re.Match[str]], error: str) -> Observation:
    statuses: dict[str, ContainerStatus] = {}
    for found, following in zip(exits, [*exits[1:], None][: len(exits)], strict=True):
        said = error[found.end() : following.start() if following else None].strip()
        ended = Terminated(int(found[2] or 0), found[3] or "", said.removesuffix(".").strip())
        statuses.setdefault(found[1], _ended(found[1], ended))
    # The downloader is an init container, and nothing else says which the others are.
    first = tuple(each for name, each in statuses.items() if name.endswith("copilot-downloader"))
    pod = pod_with(*(each for each in statuses.values() if each not in first), init=first)
    kubelets = observe_line(" ".join(head.split()))
    message = kubelets.pod.status.message if kubelets and kubelets.pod else ""
    return _own(replace(pod, status=replace(pod.status, phase="Failed", message=message)))


def _waiting_pod(reason: str, grace: str, names: str, message: str) -> Observation:
    """Flyte names every container that is not ready, and quotes the first that waits."""
    if not reason and message.startswith("Back-off pulling"):
        reason = "ImagePullBackOff"
    elif not reason and (known := waiting_in(f"Error: {message}")):
        reason = known.reason
    reason = reason or ("CreateContainerError" if grace or message else "ContainerCreating")
    name = UNNAMED if " " in names else names
    return _own(pod_with(waiting_status(reason, message.strip(), name)))


def _ended(name: str, ended: Terminated) -> ContainerStatus:
    return ContainerStatus(name, state=ContainerState(terminated=ended))


def _own(pod: Pod) -> Observation:
    """The pod, with what makes it known as Flyte's."""
    inits, regular = pod.status.init_container_statuses, pod.status.container_statuses
    spec = PodSpec(
        tuple(Container(each.name) for each in regular),
        tuple(Container(each.name) for each in inits),
    )
    name = next((each.name for each in regular if _POD_NAME.fullmatch(each.name)), "")
    meta = Metadata(name, labels={"execution-id": "", "node-id": ""})
    return Observation(replace(pod, metadata=meta, spec=spec))


READER = PasteReader(formats=(Format(_OPENING, _read),))
