"""Argo's formats for `bide explain`, with the one that is a step's message alone."""

import re

from msgspec.structs import replace

from bide.adapter import Pod
from bide.adapter.pastes import Detail, Format, Paste, PasteReader
from bide_argo.pastes import log, printed
from bide_argo.pastes.steps import sighting_of
from bide_argo.pastes.workflow import read_workflow
from bide_argo.why.messages import WORKFLOW_LABEL

_KUBEFLOW = re.compile(r".{0,200}?This step is in (\w{1,20}) state with this message: ?(.*)")
# As Argo's own UI shows it.
_ALONE = re.compile(
    r"(?:(?:MESSAGE|[Mm]essage):? +)?[`\"']?(pod deleted[`\"']?$|Step exceeded its deadline"
    r"|[a-z0-9-]{1,63}: \w{1,63} \(exit code \d{1,3}\)|failed with exit code \d{1,3}[`\"']?$"
    r"|failed to (?:load artifacts|save outputs): |failed to look-up entrypoint/cmd "
    r"|Pod failed before \S+ container starts)"
)
# Amid other words, as in a table of workflows. An older Argo did not name its executor.
_QUOTED = re.compile(
    r"(?!.{0,400}?\b(?:Normal|Warning) )(?:(?!\(exit code ).){0,600}?(?<![\w-])"
    r"((?:main|init|wait|supervisor): \w{1,63} \(exit code \d{1,3}\)"
    r"|Error \(exit code 64\): (?=artifact \S+ failed to load|failed to put file))"
)


def _read_kubeflows(paste: Paste, at: int) -> int:
    found = _KUBEFLOW.match(paste.text(at))
    assert found
    message, end = found[2], at + 1
    if not message and not paste.is_break(end):
        message, end = paste.text(end), end + 1
    return _add(paste, found[1], message, end)


def _read_alone(paste: Paste, at: int) -> int:
    found = _ALONE.match(text := paste.text(at))
    assert found
    return _add(paste, "Failed", text[found.start(1) :], at + 1)


def _read_quoted(paste: Paste, at: int) -> int:
    found = _QUOTED.match(text := paste.text(at))
    assert found
    return _add(paste, "Error", text[found.start(1) :].replace('\\"', '"'), at + 1)


def _add(paste: Paste, phase: str, message: str, end: int) -> int:
    message = message.strip("`'") if message.count('"') % 2 == 0 else message.strip("`'\"")
    paste.add(replace(sighting_of(phase, message), detail=Detail.LINE))
    return end


def _label(pod: Pod) -> Pod:
    meta, containers = pod.metadata, pod.spec.init_containers + pod.spec.containers
    is_owned = meta.owner is not None and meta.owner.kind == "Workflow"
    if not (is_owned or any("argoexec" in container.image for container in containers)):
        return pod
    return replace(pod, metadata=replace(meta, labels={WORKFLOW_LABEL: ""} | meta.labels))


READER = PasteReader(
    formats=(
        printed.FORMAT,
        log.FORMAT,
        log.EVENTS_FORMAT,
        Format(_KUBEFLOW, _read_kubeflows),
        Format(_ALONE, _read_alone),
        Format(_QUOTED, _read_quoted),
    ),
    read_object=read_workflow,
    label=_label,
)
