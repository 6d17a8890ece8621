"""Argo's answers to bide's hooks. Every `bide` command loads this, so it imports little."""

from bide.plugins import hookimpl
from bide.verdicts.decision import Verdict
from bide.verdicts.mark import Mark
from bide.verdicts.objects import Pod
from bide.verdicts.steering import Replacement, Step, Task
from bide_argo import claimant, pods


@hookimpl
def bide_recognise(pod: Pod) -> Task | None:
    return pods.recognise(pod)


@hookimpl
def bide_claimant(pod: Pod) -> str | None:
    return claimant.claimant_of(pod)


@hookimpl
def bide_end(pod: Pod, task: Task, mark: Mark) -> Step | None:
    return pods.end(pod, mark.verdict.message) if task.engine == pods.ENGINE else None


@hookimpl
def bide_replace(
    pod: Pod, task: Task, verdict: Verdict, since: float, now: float
) -> Replacement | None:
    return pods.replace(pod, verdict, since, now) if task.engine == pods.ENGINE else None


@hookimpl
def bide_commands() -> dict[str, tuple[str, str]]:
    return {"harden": ("bide_argo.command", "rewrite Argo YAML to survive platform faults")}
