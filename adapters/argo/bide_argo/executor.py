"""Argo's executor, which fails a step whose result it cannot report to the API server.

It tries for about 30 s as the pod starts, and as long again as the pod ends. So a longer outage at
either moment fails a step whose own code did nothing wrong.
"""

import re

from msgspec.structs import replace

from bide.adapter import (
    Action,
    Cause,
    Diagnosis,
    Observation,
    Pod,
    Terminated,
    causes,
    diagnose_builtin,
    excerpt,
)
from bide_argo import pods

# A NetworkPolicy can cause this for good, and each try runs the whole step, so the budget is small.
RESULT_LOST = Cause(
    "result-lost",
    "Argo's executor could not report the step's result.",
    Action.RESUBMIT,
    budget="unknown_resubmits",
)
_CONTAINERS, _EXIT_CODE = ("wait", "supervisor"), 64
# In a pod with no init container, the main ones exit so if the supervisor could not prepare them.
_NOT_PREPARED = 65
# A call that got no reply, or the reply of an API server that cannot serve for now.
_UNREPORTED = (
    r'((Post|Patch) "\S*/workflowtaskresults\S*": |etcdserver: |Timeout: '
    r"|the server (is currently unable|has received too many|was unable to return))"
)
# The same ending as Argo's message gives it. Argo names the executor only if no main one failed.
RESULT_LOST_MESSAGE = (
    rf"^({'|'.join(_CONTAINERS)}): Error \(exit code {_EXIT_CODE}\): {_UNREPORTED}"
)

_OWN_EXITS = (causes.EXITED, causes.HELPER_DISRUPTED, causes.HELPER_FAILED)
_HINT = "Run it again. If this repeats, check that pods can reach the API server."


def diagnose_ending(container: str, ended: Terminated) -> Diagnosis | None:
    """The diagnosis, if this is the executor's container and it lost the step's result."""
    is_executors = container in _CONTAINERS and ended.exit_code == _EXIT_CODE
    if not (is_executors and re.match(_UNREPORTED, ended.message)):
        return None
    evidence = f"Argo's executor could not report the result: {excerpt(ended.message, 300)}"
    return Diagnosis(RESULT_LOST, evidence, _HINT)


def diagnose(observation: Observation) -> Diagnosis | None:
    """The executor's own fault, unless the user's code failed too or the platform ended the pod."""
    if not (pod := observation.pod):
        return None
    for each in pod.status.container_statuses:
        if (ended := each.state.terminated) and ended.exit_code:
            return _diagnose_exits(observation, pod)
    return None


def _diagnose_exits(observation: Observation, pod: Pod) -> Diagnosis | None:
    if unstarted := _as_if_unstarted(pod):
        return diagnose_builtin(replace(observation, pod=unstarted))
    if lost := _resource_out_of_reach(observation, pod):
        return lost
    for status in pod.status.container_statuses:
        if (ended := status.state.terminated) and (found := diagnose_ending(status.name, ended)):
            task = pods.recognise(pod)
            failed = (s.name for s in pod.statuses if (t := s.state.terminated) and t.exit_code)
            if task and set(failed).isdisjoint(task.main):
                return found if diagnose_builtin(observation).cause in _OWN_EXITS else None
    return None


def _resource_out_of_reach(observation: Observation, pod: Pod) -> Diagnosis | None:
    """A resource template's main container is the executor, so its passing fault is Argo's."""
    roles = observation.roles
    image = pod.container("main").image.rpartition("/")[2]
    if not (roles and roles.engine == pods.ENGINE and re.match(r"argoexec\b", image)):
        return None
    as_argos = replace(roles, main=(), engines=(*roles.engines, "main"))
    found = diagnose_builtin(replace(observation, roles=as_argos))
    if found.cause is not causes.HELPER_DISRUPTED:
        return None
    hint = f"{found.hint} The step's change may have been made, so look for its object first."
    return replace(found, cause=causes.HELPER_FAILED, hint=hint)


def _as_if_unstarted(pod: Pod) -> Pod | None:
    """The pod without the exits that only echo its supervisor's failure, if it has any."""
    statuses = pod.status.container_statuses
    codes = {each.name: ended.exit_code for each in statuses if (ended := each.state.terminated)}
    if not (codes.get("supervisor") and _NOT_PREPARED in codes.values() and pods.recognise(pod)):
        return None
    kept = tuple(each for each in statuses if codes.get(each.name) != _NOT_PREPARED)
    return replace(pod, status=replace(pod.status, container_statuses=kept))
