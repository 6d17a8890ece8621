"""A Flyte execution, in the terms of `bide why`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from itertools import zip_longest

import msgspec

from bide.adapter import MESSAGE_PREFIX, Diagnosis, causes, epoch, excerpt, latest
from bide.adapter.why import (
    Account,
    EngineLimit,
    RunReader,
    State,
    Step,
    Surroundings,
    Try,
    read_verdict,
    terms,
)
from bide_flyte.pods import ENGINE
from bide_flyte.why.nodes import (
    Error,
    FlyteWorkflow,
    NodePhase,
    NodeSpec,
    NodeStatus,
    TaskStatus,
    WorkflowSpec,
    WorkflowStatus,
    pod_name,
    unique_id,
)
from bide_flyte.why.settings import grace_period, policy_of, timeouts

_RUN_STATES = {0: State.WAITING, 3: State.SUCCEEDED, 5: State.FAILED, 6: State.STOPPED}
_WELL = (NodePhase.SUCCEEDING, NodePhase.SUCCEEDED, NodePhase.RECOVERED)
_BADLY = (NodePhase.FAILING, NodePhase.FAILED, NodePhase.TIMING_OUT, NodePhase.TIMED_OUT)
_UNSTARTED = (NodePhase.NOT_STARTED, NodePhase.QUEUED)
_WAITING_FOR_RESOURCES, _TASK_RUNNING = 2, 5  # phases of a task
_MARKERS = ("start-node", "end-node")
# Stands between a dynamic node and the nodes that it makes, but not in their names.
_DYNAMIC = "dynamic-node"
_MAP_NAME = re.compile(r"map_(.+)_[0-9a-f]{32}-arraynode")
_TIMEOUT_HINT = "Raise the task's timeout. Waiting counts against it."
_NO_STATUS = NodeStatus()
# How flytekit begins the code of an error that it caught in the task.
_RAISED = ("USER:", "SYSTEM:")


def read(workflow: FlyteWorkflow, around: Surroundings) -> Account:
    return _Reading(workflow, around).account()


READER = RunReader(
    engine=ENGINE,
    title="Flyte execution",
    api_version="flyte.lyft.com/v1alpha1",
    kind="flyteworkflow",
    names=("flyteworkflows", "flyteworkflow", "fly", "execution", "executions"),
    label="execution-id",
    stored=FlyteWorkflow,
    read=read,
    limit_of_pod=grace_period,
)


@dataclass(frozen=True)
class _Place:
    """A node, and where it is."""

    node: NodeSpec
    status: NodeStatus
    # Its ID in pods' names, and the IDs and attempts that lead to it, as in its data's folder.
    unique: str
    path: tuple[str, ...]
    name: str
    # When its upstream nodes had all ended. None if they have not, or if that is not known.
    due: float | None
    # Its own timeouts, and those of the nodes above it.
    limits: tuple[EngineLimit, ...] = ()

    def inner(self, node: NodeSpec, status: NodeStatus, due: float | None, name: str) -> "_Place":
        attempt = self.status.attempts
        path = (*self.path, str(attempt), node.id) if self.path else (node.id,)
        unique, limits = unique_id(self.unique, attempt, node.id), timeouts(node, status)
        return _Place(node, status, unique, path, name, due, (*self.limits, *limits))


class _Reading:
    """One pass over an execution, which turns its nodes into steps."""

    def __init__(self, workflow: FlyteWorkflow, around: Surroundings) -> None:
        self._workflow, self._name, self._around = workflow, workflow.metadata.name, around
        self._created = epoch(workflow.metadata.creation_timestamp)
        self._status = msgspec.convert(workflow.status or {}, WorkflowStatus)
        self._graph = msgspec.convert(workflow.spec or {}, WorkflowSpec)
        self._graphs = msgspec.convert(workflow.sub_workflows or {}, dict[str, WorkflowSpec])
        self._limit = (workflow.execution_config or {}).get("MaxParallelism") or 0
        self._state = _RUN_STATES.get(self._status.phase, State.RUNNING)
        self._pods = {pod.metadata.name for pod in around.pods}
        self._records = {self._folder(key): name for name, key in around.records.items()}
        self._active = 0

    def account(self) -> Account:
        status = self._status
        top = _Place(NodeSpec(), _NO_STATUS, "", (), "", epoch(status.started_at))
        places = list(self._walk(top, self._graph, status.node_status or {}))
        self._active = sum(
            place.status.phase == NodePhase.RUNNING and place.node.kind != "gate"
            for place in places
        )
        steps = [step for place in places for step in self._steps(place)]
        failed = any(step.tries[-1].state is State.FAILED for step in steps)
        if self._state is State.FAILED and not failed:
            diagnosis = self._failure(status.error or Error(message=status.message))
            steps.append(
                Step(name=self._name, tries=[Try(state=State.FAILED, diagnosis=diagnosis)])
            )
        elif self._state is State.WAITING and not steps:
            diagnosis = Diagnosis(
                terms.NO_POD,
                excerpt(status.message) or "propeller has not taken up the execution",
                "If this lasts, read the log of Flyte's propeller.",
            )
            waiting = Try(state=State.WAITING, began=self._created, diagnosis=diagnosis)
            steps.append(Step(name=self._name, tries=[waiting]))
        return Account(
            state=self._state,
            steps=steps,
            ended=epoch(status.stopped_at),
            # When a task has failed, this only repeats the task's error.
            message=excerpt(status.message, 300) if self._state is State.STOPPED else "",
            moved=latest(place.status.stopped_at for place in places),
            unfinished=[p.name for p in places if p.status.phase not in (*_WELL, *_BADLY)],
        )

    def _walk(
        self, parent: _Place, graph: WorkflowSpec, statuses: Mapping[str, NodeStatus]
    ) -> Iterator[_Place]:
        """The nodes that have no nodes beneath them. A dynamic node's graph is not stored."""
        if _DYNAMIC in statuses:
            statuses = statuses[_DYNAMIC].sub_node_status or {}
        nodes, upstream = graph.nodes or {}, graph.edges.upstream or {}
        for key in dict.fromkeys([*(key for key in nodes if key in upstream), *statuses]):
            if key in _MARKERS:
                continue
            node = msgspec.structs.replace(nodes.get(key) or NodeSpec(kind="task"), id=key)
            status = statuses.get(key) or _NO_STATUS
            before = [statuses.get(each) or _NO_STATUS for each in upstream.get(key, ())]
            due = epoch(status.queued_at)
            if before and all(each.phase in _WELL for each in before):
                due = latest(each.stopped_at for each in before) or due
            label = _MAP_NAME.sub(r"\1", node.name.rpartition(".")[2])
            label = f"{label} ({key})" if label not in ("", key) else key
            place = parent.inner(node, status, due, f"{parent.name}/{label}".lstrip("/"))
            if status.sub_node_status and not status.items:
                inner = self._graphs.get(node.workflow.sub_workflow_ref) if node.workflow else None
                # The cases of a branch are nodes of the graph that holds it, with no edges.
                beside = WorkflowSpec(nodes) if node.kind == "branch" else WorkflowSpec()
                yield from self._walk(place, inner or beside, status.sub_node_status)
            elif status.phase != NodePhase.SKIPPED and (status.phase or due):
                yield place

    def _steps(self, place: _Place) -> Iterator[Step]:
        status, node = place.status, place.node
        if self._state.finished and status.phase == NodePhase.NOT_STARTED:
            return
        if status.items and status.items.phases.count:
            yield from self._items(place)
        elif node.kind in ("task", "gate") or status.phase not in _WELL:
            yield self._step(place, self._limit_reached())
        elif node.workflow and not node.workflow.sub_workflow_ref:  # a launch plan
            yield self._step(place, None)

    def _items(self, place: _Place) -> Iterator[Step]:
        items, array = place.status.items, place.node.array
        assert items
        phases = items.phases.numbers()
        held, limit = self._limit_reached(), array and array.parallelism
        if limit and phases.count(NodePhase.RUNNING) >= limit:
            hint = (
                "It starts when other items end. Raise the map's concurrency to run more at once."
            )
            held = Diagnosis(terms.PARALLELISM, f"the map runs {limit} items at a time", hint)
        over = place.status.phase in _BADLY
        columns = (items.task_phases, items.attempts, items.delays)
        rows = zip_longest(phases, *(column.numbers() for column in columns), fillvalue=0)
        template = (array and array.item) or NodeSpec()
        for index, (phase, task_phase, attempts, delay) in enumerate(rows):
            began = place.status.attempt_started_at if phase == NodePhase.RUNNING else None
            status = NodeStatus(
                phase=phase,
                attempts=attempts,
                attempt_started_at=began + timedelta(seconds=delay) if began and delay else None,
                task=TaskStatus(task_phase),
                error=place.status.error,
            )
            node = msgspec.structs.replace(template, id=f"n{index}", kind="task")
            item = place.inner(node, status, place.due, f"{place.name}[{index}]")
            yield self._step(item, held, over)

    def _step(self, place: _Place, held: Diagnosis | None, over: bool = False) -> Step:
        status = place.status
        names = [pod_name(self._name, place.unique, n) for n in range(status.attempts + 1)]
        tries = [
            Try(
                state=State.FAILED,
                began=None if number else place.due,
                pod=name,
                record=self._records.get((*place.path, str(number)), ""),
            )
            for number, name in enumerate(names)
        ]
        last = tries.pop()
        state, diagnosis = self._standing(place, held, last.pod in self._pods or bool(last.record))
        if not state.finished and (over or self._state.finished):
            state = State.STOPPED
            diagnosis = Diagnosis(terms.STOPPED, f"the {'map' if over else 'execution'} has ended")
        has_pod = place.node.kind == "task" and not status.cached
        unstarted = status.phase in _UNSTARTED and last.pod not in self._pods
        tries.append(
            Try(
                state=state,
                began=epoch(status.attempt_started_at) if tries else place.due,
                ended=epoch(status.stopped_at or self._status.stopped_at),
                pod=last.pod if has_pod and not unstarted else "",
                record=last.record,
                diagnosis=diagnosis,
                certain=status.phase in (NodePhase.TIMING_OUT, NodePhase.TIMED_OUT),
                limits=place.limits,
            )
        )
        policy = policy_of(self._workflow, place.node) if state is State.WAITING else None
        keys = dict.fromkeys(name.removesuffix(f"-{n}") for n, name in enumerate(names))
        return Step(name=place.name, tries=tries, keys=list(keys), policy=policy)

    def _standing(
        self, place: _Place, held: Diagnosis | None, has_pod: bool
    ) -> tuple[State, Diagnosis | None]:
        status, kind = place.status, place.node.kind
        task_phase = status.task.phase if status.task else 0
        signal = Diagnosis(
            terms.SUSPENDED,
            "the node waits for a signal, or sleeps",
            "If it waits for an approval or an input, give that in Flyte's console.",
        )
        if status.phase in _WELL:
            return State.SUCCEEDED, signal if kind == "gate" else None
        if status.phase in (NodePhase.TIMING_OUT, NodePhase.TIMED_OUT):
            return State.FAILED, Diagnosis(
                causes.DEADLINE_EXCEEDED, "the node timed out", _TIMEOUT_HINT
            )
        if status.phase in _BADLY:
            return State.FAILED, self._failure(status.error or self._status.error or Error())
        if status.phase == NodePhase.RETRYABLE_FAILURE:
            said = excerpt(status.error.message if status.error else status.message)
            return State.WAITING, Diagnosis(terms.RETRYING, said, "The next try starts by itself.")
        if task_phase == _WAITING_FOR_RESOURCES and not has_pod:
            refused = status.task and self._around.diagnose_text(status.task.refusal)
            return State.WAITING, refused or self._quota_wait()
        if kind == "gate":
            return State.WAITING, signal
        if status.phase in _UNSTARTED:
            return State.WAITING, held
        works = task_phase == _TASK_RUNNING or kind != "task"
        return State.RUNNING if works else State.WAITING, None

    def _limit_reached(self) -> Diagnosis | None:
        if not 0 < self._limit <= self._active:
            return None
        return Diagnosis(
            terms.PARALLELISM,
            f"the execution has max_parallelism {self._limit}, and {self._active} of its nodes run",
            "It starts when other nodes end. Raise max_parallelism to run more at once.",
        )

    def _quota_wait(self) -> Diagnosis:
        """Propeller keeps no refusal for a map's item, or while it backs off. Show the quotas."""
        evidence = "Flyte waits for resources to create the pod"
        if not (quotas := self._around.quotas):
            hint = "A quota, or the API server's rate limit, does this. See propeller's log."
            return Diagnosis(terms.NO_POD, evidence, hint)
        hint = "The pod is created once other pods end, or the quota is raised."
        return Diagnosis(causes.QUOTA_FULL, f"{evidence}; {terms.quotas_in_use(quotas)}", hint)

    def _failure(self, error: Error) -> Diagnosis:
        code, message = error.code.removeprefix("RetriesExhausted|"), error.message
        if code.startswith(_RAISED):  # what follows is the application's own text
            hint = "The task raised this. Flyte's console has the whole traceback."
            return Diagnosis(causes.EXITED, excerpt(f"{code}: {_exception(message)}"), hint)
        if code == "TimeoutExpired":
            said = excerpt(message.rpartition("::")[2]) or "the node timed out"
            return Diagnosis(causes.DEADLINE_EXCEEDED, said, _TIMEOUT_HINT)
        if verdict := read_verdict(MESSAGE_PREFIX + message.partition(MESSAGE_PREFIX)[2]):
            return verdict
        hint = "The message is Flyte's own. Its console has more."
        said = excerpt(f"{code}: {message}".strip(": ")) or "no reason is given"
        return self._around.diagnose_text(message) or Diagnosis(terms.ENGINE_ERROR, said, hint)

    def _folder(self, key: str) -> tuple[str, ...]:
        """A record's key ends with the attempt's folder: `…-EXECUTION/n1/data/0/n0/0`."""
        first, *rest = key.rpartition(f"{self._name}/")[2].split("/")
        return (first, *rest[1:])


def _exception(traceback: str) -> str:
    """flytekit repeats the exception after the traceback."""
    return traceback.rpartition("\nMessage:")[2].strip()
