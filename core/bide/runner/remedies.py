"""The Runner's part in the remedies: its attempts' losses, and the remedy for each next pod."""

import msgspec
from msgspec.structs import replace

from bide.control.losses import Losses
from bide.control.namespace import Namespace
from bide.plugins import task_of
from bide.runner.record import Record
from bide.verdicts.decision import History, Verdict
from bide.verdicts.judge import NO_TASK, Judgement
from bide.verdicts.losses import Loss
from bide.verdicts.objects import Pod
from bide.verdicts.policy import Policy
from bide.verdicts.remedies.choice import capacity_move, policy_for, remedy
from bide.verdicts.remedies.remedy import NO_REMEDY, Remedy
from bide.verdicts.roles import Roles


class Remedies:
    """The remedies of one namespace's attempts. Each record holds its own task's losses."""

    def __init__(self, namespace: Namespace) -> None:
        self.spot = namespace.server.spot
        self._namespace, self._losses = namespace, namespace.shared(Losses)
        # By the name of each record that has losses: its run.
        self._runs: dict[str, str] = {}

    def note(self, name: str, record: Record | None) -> None:
        """Let the rest of a run learn from this record's losses, for as long as it is there."""
        if record is None and name in self._runs:
            self._losses.forget(self._runs.pop(name), name)
        elif record and record.state.losses:
            self._runs[name] = record.run
            for loss in record.state.losses:
                if loss.created >= record.request.submitted - 1:  # and not an earlier attempt's
                    self._losses.add(record.run, name, loss)

    def loss_of(self, found: Judgement, pod: Pod, roles: Roles) -> Loss | None:
        return self._losses.loss_of(pod, found.verdict.cause, roles, found.policy)

    def for_next_pod(self, record: Record) -> Remedy:
        """The remedy for the pod that the record has yet to create, as of now."""
        state = record.state
        if not (state.losses or self._losses.has_any(record.run)):
            return replace(NO_REMEDY, paused=state.remedy.paused)
        failing = self._losses.history(record.run, record.metadata.name).failing_nodes
        history = History(losses=state.losses, failing_nodes=failing)
        policy = self._namespace.site.resolve_stored(record.request.policy).policy
        policy = self._with_defaults(msgspec.json.decode(record.manifest, type=Pod), policy)
        return replace(remedy(history, policy), paused=state.remedy.paused)

    def capacity_move(self, found: Judgement, pod: Pod) -> tuple[float, Verdict] | None:
        """For a pod with no node: when to try the other kind of capacity, and the verdict then."""
        if pod.spec.node_name:
            return None
        return capacity_move(pod, found.verdict, self._with_defaults(pod, found.policy), self.spot)

    def _with_defaults(self, pod: Pod, policy: Policy) -> Policy:
        return policy_for(task_of(self._namespace.server.plugins, pod) or NO_TASK, policy)
