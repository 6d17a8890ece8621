"""The last of the notes: how many steps are protected, and which are not."""

from collections.abc import Sequence
from dataclasses import dataclass

from bide.adapter.check import State
from bide_argo.hardening.protection import pod_templates, protection
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.manifest import Manifest, Topic, calls, section


@dataclass(frozen=True)
class StepCounts:
    """One workflow's steps by their state. A template that runs a pod counts as one step."""

    workflow: str
    steps: dict[State, list[str]]


def summarise(manifest: Manifest, catalog: Catalog) -> StepCounts:
    """Count a workflow's steps, and leave the note."""
    steps: dict[State, list[str]] = {state: [] for state in State}
    for label, template in pod_templates(manifest):
        steps[protection(manifest, template, catalog).state].append(label)
    text = _in_words(steps)
    if unseen := _unseen(manifest, catalog):
        text += f"; not among the inputs: {', '.join(unseen)}"
    manifest.note("", Topic.SUMMARY, text)
    return StepCounts(manifest.name, steps)


def in_all(tallies: Sequence[StepCounts]) -> str:
    """The summary of several workflows together."""
    steps = {
        state: [f"{tally.workflow}/{name}" for tally in tallies for name in tally.steps[state]]
        for state in State
    }
    return f"in {len(tallies)} workflows, {_in_words(steps)}"


def _in_words(steps: dict[State, list[str]]) -> str:
    total = sum(map(len, steps.values()))
    noun = "step is" if total == 1 else "steps are"
    parts = [f"{len(steps[State.PROTECTED])} of {total} {noun} protected"]
    for state in (State.UNPROTECTED, State.OPTED_OUT):
        if steps[state]:
            parts.append(f"{state.replace('-', ' ')}: {', '.join(steps[state])}")
    return "; ".join(parts)


def _unseen(manifest: Manifest, catalog: Catalog) -> list[str]:
    names = [
        f"{call['templateRef'].get('name')}/{call['templateRef'].get('template')}"
        for template in manifest.templates
        for call in calls(template)
        if call.get("templateRef") and not catalog.resolve(manifest, call)
    ]
    reference = section(manifest.spec, "workflowTemplateRef")
    if reference and not catalog.library(manifest, reference):
        names.append(str(reference.get("name")))
    return list(dict.fromkeys(names))
