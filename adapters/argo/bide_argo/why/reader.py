"""An Argo Workflow, in the terms of `bide why`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from msgspec.structs import replace

from bide.adapter import Diagnosis, causes, epoch, excerpt
from bide.adapter.pastes import named
from bide.adapter.why import Account, RunReader, State, Step, Surroundings, Try, read_verdict, terms
from bide_argo.hardening.strategy import has_users_clause, is_hardened, original
from bide_argo.pods import ENGINE
from bide_argo.why.claims import claim_wait
from bide_argo.why.limits import Limits
from bide_argo.why.messages import STOPPED, engine_error, lock_wait, postponement, read_failure
from bide_argo.why.nodes import NodeStatus, StoredWorkflow, Timed, Tree
from bide_argo.why.settings import node_limits, policy_of, workflow_limits
from bide_argo.workflows.manifest import LeftAlone, section

_GROUP = "workflows.argoproj.io"
_STATES = {
    "Running": State.RUNNING,
    "Succeeded": State.SUCCEEDED,
    "Failed": State.FAILED,
    "Error": State.FAILED,
}
_BY_RETRIES = (
    "Argo's retries bound this wait by their number, and each takes time, so it can last longer."
)
_DELETED_HINT = "A drain, a preemption or a lost node does this. bide harden retries after it."
_GONE_HINT = "The pod is gone. See the step's archived logs, if they are kept."


def read(workflow: StoredWorkflow, around: Surroundings) -> Account:
    return _Reading(workflow, around).account()


READER = RunReader(
    engine=ENGINE,
    title="Argo workflow",
    api_version="argoproj.io/v1alpha1",
    kind="Workflow",
    names=("workflows", "workflow", "wf"),
    label=f"{_GROUP}/workflow",
    stored=StoredWorkflow,
    read=read,
)


class _Reading:
    """The translation of one Workflow and its pods into an `Account`."""

    def __init__(self, workflow: StoredWorkflow, around: Surroundings) -> None:
        self._tree, self._around, self._meta = Tree(workflow), around, workflow.metadata
        self._workflow = workflow
        self._suspended = bool((workflow.spec or {}).get("suspend"))
        self._pods = {
            pod.metadata.annotations.get(f"{_GROUP}/node-id", ""): pod.metadata.name
            for pod in around.pods
        }
        self._present = set(self._pods.values())

    def account(self) -> Account:
        tree, status = self._tree, self._tree.status
        steps = [] if tree.unread else [*self._steps()]
        if not tree.unread and (whole := self._about_the_whole(steps)):
            steps.append(whole)
        nodes = tree.by_id.values()
        return Account(
            state=_STATES.get(status.phase, State.WAITING),
            steps=steps,
            ended=status.ended,
            message=excerpt(status.message),
            notes=[f"{tree.unread}, so only its pods are shown."] if tree.unread else [],
            moved=max(
                filter(None, [status.began, *(n.ended or n.began for n in nodes)]), default=None
            ),
            unfinished=[self._tree.shown(node.name) for node in self._innermost_unfinished()],
            limits=workflow_limits(tree),
        )

    def _innermost_unfinished(self) -> list[NodeStatus]:
        nodes = [node for node in self._tree.by_id.values() if not node.finished]
        around = {node.boundary for node in nodes}
        return [node for node in nodes if node.id not in around]

    def _steps(self) -> Iterator[Step]:
        tree = self._tree
        limits = Limits(tree, set(self._pods))
        for name, nodes in tree.tasks().items():
            yield self._step(name, nodes, limits)
        for name, due, diagnosis in limits.held:
            attempt = Try(
                state=State.WAITING,
                began=due,
                diagnosis=diagnosis,
                limits=workflow_limits(tree, name),
            )
            yield Step(name=self._tree.shown(self._tree.without_tries(name)), tries=[attempt])

    def _step(self, name: str, nodes: Sequence[NodeStatus], limits: Limits) -> Step:
        tries, last = [self._try(node) for node in nodes], nodes[-1]
        retries = [self._tree.retry_of(node) for node in nodes]
        retry, remark = retries[-1], ""
        if retry and tries[-1].state is State.FAILED:
            if retry.finished:
                count = f"{len(nodes)} {'try' if len(nodes) == 1 else 'tries'}"
                remark = f"after {count}, Argo says: {excerpt(retry.message, 200)}"
            elif not self._tree.status.finished:
                tries.append(self._next_try(retry, last, tries))
        return Step(
            name=self._tree.shown(name),
            tries=tries,
            held_since=limits.held_since.get((retries[0] or nodes[0]).name),
            remark=remark,
            saved=self._saved(retries, tries),
            policy=policy_of(self._tree, last),
        )

    def _next_try(self, retry: NodeStatus, last: NodeStatus, tries: Sequence[Try]) -> Try:
        """The wait between a failed try and the next."""
        evidence = excerpt(f"{retry.message or 'Argo will try again'} after: {last.message}")
        waiting = Diagnosis(terms.RETRYING, evidence, "The next try starts by itself.")
        bounded_by = ""
        # A resource template waits for quota by trying again.
        if (refused := list(takewhile(_met_full_quota, reversed(tries)))) and tries[-1].diagnosis:
            waiting = replace(tries[-1].diagnosis, since=refused[-1].began)
            bounded_by = _BY_RETRIES
        return Try(
            state=State.WAITING,
            began=last.ended,
            diagnosis=waiting,
            limits=workflow_limits(self._tree, last.name),
            bounded_by=bounded_by,
        )

    def _saved(self, retries: Sequence[NodeStatus | None], tries: Sequence[Try]) -> int:
        """The retries that only hardening allowed. One wait for quota counts once."""
        counts = Counter(each.name for each in retries if each)
        saved = sum(
            max(0, count - 1 - own)
            for name, count in counts.items()
            if (own := self._users_retries(self._tree.by_name[name])) is not None
        )
        repeats = sum(_met_full_quota(a) and _met_full_quota(b) for a, b in pairwise(tries))
        return max(min(saved, 1), saved - repeats)

    def _try(self, node: NodeStatus) -> Try:
        state = _STATES.get(node.phase, State.WAITING)
        pod = self._pod_of(node) if node.type == "Pod" else ""
        diagnosis, certain = None, False
        if STOPPED.match(node.message) or (self._tree.status.finished and not node.finished):
            state = State.STOPPED
            diagnosis = Diagnosis(terms.STOPPED, excerpt(node.message or "the workflow has ended"))
        elif state is State.FAILED:
            diagnosis, certain = self._failure(node, pod)
        elif node.type == "Suspend":
            state = state if node.finished else State.WAITING
            diagnosis = self._suspension("the step suspends the workflow")
        elif node.lock and not node.finished:
            state, diagnosis = State.WAITING, lock_wait(node.message, node.lock)
        elif state is State.WAITING:
            diagnosis = self._wait(node.message)
        ended, limits = node.ended or self._tree.status.ended, []
        if not state.finished:
            retried, has_pod = bool(self._tree.retry_of(node)), pod in self._present
            limits = node_limits(self._tree, node, retried=retried, has_pod=has_pod)
        return Try(
            state=state,
            began=node.began,
            ended=ended,
            pod=pod,
            diagnosis=diagnosis,
            certain=certain,
            limits=limits,
            was_scheduled=bool(node.host_node_name),
        )

    def _wait(self, message: str) -> Diagnosis | None:
        return self._around.diagnose_text(message) if message else None

    def _failure(self, failed: Timed, pod: str) -> tuple[Diagnosis, bool]:
        """The cause, and whether it says more than the pod can."""
        message = failed.message
        if verdict := read_verdict(message):
            return verdict, False
        if isinstance(seen := read_failure(message, failed.phase), Diagnosis):
            return seen, True
        if seen:
            found = self._around.diagnose(named(seen, "", pod))
            if found.cause is causes.DELETED:
                found = Diagnosis(found.cause, "the pod was deleted while it ran", _DELETED_HINT)
            elif "kubectl logs" in found.hint and pod not in self._present:
                found = replace(found, hint=_GONE_HINT)
            return found, seen.refusal is not None
        if verdict := read_verdict(message.partition(" denied the request: ")[2]):  # the Gate's
            return verdict, False
        return self._around.diagnose_text(message) or engine_error(message), False

    def _about_the_whole(self, steps: Sequence[Step]) -> Step | None:
        """A wait or a failure of the workflow itself, that none of its steps shows."""
        status: Timed = self._tree.status
        state, began = State.WAITING, status.began or epoch(self._meta.creation_timestamp)
        if status.phase in ("Failed", "Error"):
            if any(step.tries[-1].state in (State.FAILED, State.STOPPED) for step in steps):
                return None
            if STOPPED.match(status.message):
                return None
            state, began, diagnosis = State.FAILED, None, self._failure(status, "")[0]
        elif status.finished:
            return None
        elif self._suspended:
            began, diagnosis = None, self._suspension("the workflow is suspended")
        elif step := claim_wait(self._workflow, self._around):
            return step
        elif steps or status.phase == "Running":
            return None
        elif postponed := postponement(status.message):
            diagnosis = postponed
        else:
            diagnosis = self._wait(status.message) or Diagnosis(
                terms.NO_POD,
                excerpt(status.message) or "Argo's controller has not taken up the workflow",
                "If this lasts, check that a controller runs for this namespace.",
            )
        limits = workflow_limits(self._tree)
        attempt = Try(state=state, began=began, diagnosis=diagnosis, limits=limits)
        return Step(name=self._tree.name, tries=[attempt])

    def _suspension(self, evidence: str) -> Diagnosis:
        command = f"argo resume -n {self._meta.namespace} {self._meta.name}"
        return Diagnosis(terms.SUSPENDED, evidence, f"To go on now: {command}")

    def _users_retries(self, retry: NodeStatus) -> int | None:
        """How many retries of a hardened strategy are the user's. None if all of them may be.

        Argo has one counter, so the first retries are the user's, whatever the fault.
        """
        strategy = section(self._tree.template(retry), "retryStrategy")
        if not is_hardened(strategy):
            return None
        if not has_users_clause(strategy):
            return 0
        try:
            limit = str((original(strategy).own or {}).get("limit"))
        except LeftAlone:
            return None
        return int(limit) if limit.isdecimal() else None

    def _pod_of(self, node: NodeStatus) -> str:
        return self._pods.get(node.id) or self._tree.pod_of(node)


def _met_full_quota(attempt: Try) -> bool:
    failure = attempt.diagnosis if attempt.state is State.FAILED else None
    return failure is not None and failure.cause is causes.QUOTA_FULL
