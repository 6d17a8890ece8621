"""What one namespace's tasks have lost, from which the remedies are worked out.

Every replica notes each ending as its own watch shows it, so that its Mutator need not wait for
anything to be stored. The run's ledger, or the attempt's record, adds what came before a restart.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from bide.capacity.growth import shortage_of
from bide.control.namespace import Namespace
from bide.control.quotas import LIMIT_RANGES, QUOTAS
from bide.kube.flag import Flag
from bide.verdicts import causes
from bide.verdicts.decision import History
from bide.verdicts.losses import MOST_LOSSES, NODE_FAULTS, Loss, out_of_memory
from bide.verdicts.objects import Pod, epoch
from bide.verdicts.policy import Policy
from bide.verdicts.remedies.choice import cause_of_loss
from bide.verdicts.roles import Roles

# The part whose role lets the Watcher read quotas and LimitRanges.
GROWTH_PART = "more-memory"
# The rest of a run avoids a node once that has failed this many of its tasks.
_SEVERAL = 3
# The most losses that are kept for one namespace. The tasks that lost a pod longest ago go first.
_MOST_KEPT = 20_000
# A pod whose phase is Succeeded can hold a process that was killed, and an engine may retry it.
_OWN_ENDINGS = (causes.OUT_OF_MEMORY.name, causes.CRASH_LOOP.name, causes.SUCCEEDED.name)


@dataclass(slots=True)
class _Run:
    """The keys of a run's tasks that have lost a pod, and by each node those that it has failed."""

    tasks: set[str] = field(default_factory=set)
    failed_by: dict[str, set[str]] = field(default_factory=dict)


class Losses:
    """The losses of one namespace, by run and task. Get it with `namespace.shared`."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        # Set once the Watcher has noted all that had ended before it came.
        self.is_read = Flag()
        self._runs: dict[str, _Run] = {}
        self._count = 0

    @cached_property
    def _of_task(self) -> OrderedDict[tuple[str, str], dict[str, Loss]]:
        """By run and task, and then by the pod's UID. Most namespaces never need it."""
        return OrderedDict()

    def loss_of(
        self, pod: Pod, cause: str, roles: Roles, policy: Policy, *, counts: bool = False
    ) -> Loss | None:
        """The loss of a pod that has ended for this cause, if it `counts` or has a remedy."""
        meta, shortage = pod.metadata, None
        starved = policy.max_memory and cause in _OWN_ENDINGS and out_of_memory(pod, roles)
        if starved:
            quotas, ranges = self._namespace.view(QUOTAS), self._namespace.view(LIMIT_RANGES)
            if GROWTH_PART in self._namespace.server.lacking and not quotas.current.is_set():
                return None
            cause = causes.OUT_OF_MEMORY.name
            shortage = shortage_of(pod.spec, starved, quotas.values(), ranges.values())
            shortage = replace(shortage, container="") if starved == meta.name else shortage
        elif not counts and not (cause := cause_of_loss(pod, cause)):
            return None
        created = epoch(meta.creation_timestamp) or 0.0
        return Loss(meta.uid, created, cause, pod.spec.node_name, shortage)

    def add(self, run: str, task: str, loss: Loss) -> bool:
        """Note a loss, and return whether it is news."""
        own = self._of_task.get((run, task), {})
        known = own.get(loss.pod)
        if known and known.cause == loss.cause:
            return False
        self._count += known is None
        self._of_task[run, task] = own
        self._of_task.move_to_end((run, task))
        own[loss.pod] = loss
        if len(own) > MOST_LOSSES:
            del own[next(iter(own))]
            self._count -= 1
        within = self._runs.setdefault(run, _Run())
        within.tasks.add(task)
        if loss.node and loss.cause in NODE_FAULTS:
            within.failed_by.setdefault(loss.node, set()).add(task)
        while self._count > _MOST_KEPT:
            self.forget(*next(iter(self._of_task)))
        return True

    def has_any(self, run: str) -> bool:
        return run in self._runs

    def history(self, run: str, task: str) -> History:
        """The task's losses, and the nodes that have failed its run, the worst first."""
        if not (within := self._runs.get(run)):
            return History()
        own = sorted(self._of_task.get((run, task), {}).values(), key=lambda loss: loss.created)
        failing = [node for node, tasks in within.failed_by.items() if len(tasks) >= _SEVERAL]
        failing.sort(key=lambda node: -len(within.failed_by[node]))
        return History(losses=tuple(own), failing_nodes=tuple(failing))

    def forget(self, run: str, task: str) -> None:
        if not (within := self._runs.get(run)) or task not in within.tasks:
            return
        self._count -= len(own := self._of_task.pop((run, task)))
        within.tasks.remove(task)
        for node in {loss.node for loss in own.values()} & within.failed_by.keys():
            within.failed_by[node].discard(task)
        if not within.tasks:
            del self._runs[run]

    def forget_run(self, run: str) -> None:
        for task in list(self._runs[run].tasks) if run in self._runs else ():
            self.forget(run, task)
