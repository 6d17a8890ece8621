"""The one judge: from an observation, a policy, a task's history and the time, to a verdict.

The Watcher, the Runner, the Gate, the controller of Argo's Jobs, `explain` and `why` all ask it, so
they cannot disagree. It does no I/O and reads no clock, and no rule of a plugin makes it raise.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from bide.verdicts.clocks import SharedClocks, began
from bide.verdicts.decision import History, Verdict, decide
from bide.verdicts.diagnosis import Action, Cause, Diagnosis, Observation, excerpt
from bide.verdicts.objects import Pod, epoch
from bide.verdicts.policy import POLICY_ANNOTATION, POLICY_PROBLEM_ANNOTATION, Policy, SitePolicy
from bide.verdicts.remedies.choice import growth_note
from bide.verdicts.remedies.remedy import REMEDY_ANNOTATION
from bide.verdicts.roles import Roles, roles_of
from bide.verdicts.rules import diagnose_builtin
from bide.verdicts.rules.overrun import diagnose_overrun, working_since
from bide.verdicts.steering import Task
from bide.verdicts.transitions import Kind, Transition

Rule = Callable[[Observation], object]
Recogniser = Callable[[Pod], Task | None]

NO_POD = Pod()
NO_TASK = Task(engine="", key="", main=(), owned=False)
# Seconds that an Event may take to arrive, with both clocks right.
_DELIVERY = 2.0


class Judgement(Struct, frozen=True, gc=False):
    """A verdict, with all that went into it and the task's new history."""

    pod: Pod
    task: Task
    diagnosis: Diagnosis
    policy: Policy
    verdict: Verdict
    history: History
    # When the trouble began on this pod, and for the task.
    since: float
    task_since: float
    # What was wrong with a plugin or the policy.
    problems: tuple[Transition, ...]

    @property
    def budget(self) -> str:
        """The policy option that pays for a replacement."""
        return self.diagnosis.cause.budget

    @property
    def is_in_budget(self) -> bool:
        """Whether the policy allows the task another pod."""
        return bool(self.history.spent.get(self.budget, 0) < getattr(self.policy, self.budget))

    @property
    def last_wait_ends(self) -> float:
        """Until when a pod that is only suspected, and cannot be replaced, goes on waiting."""
        option = self.diagnosis.cause.last_wait
        return self.task_since + getattr(self.policy, option).total_seconds() if option else 0.0

    def amended(self, **changes: object) -> "Judgement":
        """The same judgement, with these fields of its verdict changed."""
        return replace(self, verdict=replace(self.verdict, **changes))


class Judge:
    """The judge of one namespace's tasks. `rules` are asked in order, and then bide's own.

    All that it remembers is `shared`: when each run first found an image missing.
    """

    def __init__(
        self, site: SitePolicy, rules: Sequence[Rule] = (), recognise: Recogniser = lambda pod: None
    ) -> None:
        self.shared = SharedClocks()
        self._site, self._rules, self._recognise = site, rules, recognise
        self._default = site.resolve_stored(None)

    def policy_of(self, pod: Pod) -> Policy:
        """The policy in force for an engine's pod."""
        return self._site.resolve_stored(pod.metadata.annotations.get(POLICY_ANNOTATION)).policy

    def roles(self, pod: Pod, task: Task | None = None) -> Roles:
        """Whose the pod's containers are. `task` spares the adapters being asked."""
        return roles_in(task or self._recognise(pod), pod, self._site.injected)

    def judge(
        self,
        seen: Observation,
        history: History,
        now: float,
        task: Task = NO_TASK,
        policy: str | None = None,
    ) -> Judgement:
        """Name the cause, and weigh it. `policy` is a stored one, by default the pod's own."""
        diagnosis, problems = self.diagnose(seen)
        pod = seen.pod or NO_POD
        return self.weigh(diagnosis, history, now, pod, task, policy, problems, seen.roles)

    def diagnose(self, seen: Observation) -> tuple[Diagnosis, tuple[Transition, ...]]:
        """Name the cause. A rule that raises, or gives something else, is left out."""
        problems: tuple[Transition, ...] = ()
        if seen.pod and seen.roles is None:
            seen = replace(seen, roles=self.roles(seen.pod))
        for rule in self._rules:
            try:
                if (found := rule(seen)) is None:
                    continue
                if not (isinstance(found, Diagnosis) and isinstance(found.cause, Cause)):
                    raise TypeError(f"{found!r} is no Diagnosis")
                return _on_the_clusters_clock(found, seen), problems
            except Exception as error:
                problems = (Transition.hook_failed("bide_diagnose", error),)
        own = diagnose_builtin(seen)
        return _on_the_clusters_clock(own, seen) if seen.events else own, problems

    def weigh(
        self,
        diagnosis: Diagnosis,
        history: History,
        now: float,
        pod: Pod = NO_POD,
        task: Task = NO_TASK,
        policy: str | None = None,
        problems: tuple[Transition, ...] = (),
        roles: Roles | None = None,
    ) -> Judgement:
        """The verdict on a cause that is known already, as a place in the quota's line is.

        The trouble's start is read from the history's clocks, unless `history.since` gives it.
        """
        # A retry need not wait for its status, if that of an earlier pod has said the same.
        presumed = diagnosis.presumed
        if presumed and self.shared.has_seen(pod, presumed.clock, now):
            diagnosis = diagnosis if presumed.cause.name in task.unshared else presumed
        annotations = pod.metadata.annotations
        stored = annotations.get(POLICY_ANNOTATION) if policy is None else policy
        in_force, problem = self._site.resolve_stored(stored) if stored else self._default
        if problem := problem or annotations.get(POLICY_PROBLEM_ANNOTATION, ""):
            problems += (Transition.plain(Kind.BAD_POLICY, excerpt(problem)),)
        overruns_at = None
        if (limit := in_force.run_timeout) and (
            started := working_since(pod, roles or self.roles(pod))
        ):
            overruns_at = started + limit.total_seconds()
            if now >= overruns_at:
                diagnosis = diagnose_overrun(pod, started, limit, history.asked, now)
        cause = diagnosis.cause
        if REMEDY_ANNOTATION in annotations and (note := growth_note(pod, cause.name)):
            diagnosis = replace(diagnosis, hint=f"{note} {diagnosis.hint}")
        if history.since is not None:
            since = task_since = history.since
        elif cause.routine and not (history.clocks.running or history.served):  # most pods
            since = task_since = now if diagnosis.since is None else began(diagnosis, pod, now)
        else:
            if (clocks := history.clocks.after(diagnosis, pod, now)) is not history.clocks:
                history = replace(history, clocks=clocks)
            clock = diagnosis.clock
            since = clocks.start_of_seen(diagnosis, pod, now)
            task_since = since - history.served.get(clock, 0.0)
            if cause.shared and pod.metadata.uid and cause.name not in task.unshared:
                task_since = self.shared.report(pod, clock, task_since, now)
        verdict = decide(diagnosis, in_force, History(task_since, history.spent), now)
        if overruns_at and verdict.action is not Action.FAIL:
            verdict = replace(verdict, deadline=min(overruns_at, verdict.deadline or overruns_at))
        return Judgement(
            pod, task, diagnosis, in_force, verdict, history, since, task_since, problems
        )


def roles_in(task: Task | None, pod: Pod, injected: tuple[str, ...] = ()) -> Roles:
    """The roles of the containers in this task's pod. `injected` has the site's own patterns."""
    task = task or NO_TASK
    return roles_of(
        pod,
        engine=task.engine,
        main=task.main,
        engines=task.helpers,
        injected=injected,
        sizing=task.sizing,
    )


def _on_the_clusters_clock(diagnosis: Diagnosis, seen: Observation) -> Diagnosis:
    """The diagnosis, with a time that a node's Event gave replaced by when that Event arrived.

    A node whose clock is behind dates a trouble too early, and would so use up its grace.
    """
    if diagnosis.since is None or not (seen.events and seen.pod and seen.pod.spec.node_name):
        return diagnosis
    sources = (e for e in seen.events if e.first_seen == diagnosis.since)
    arrived = min((epoch(e.metadata.creation_timestamp) or 0.0 for e in sources), default=0.0)
    return replace(diagnosis, since=arrived) if arrived > diagnosis.since + _DELIVERY else diagnosis
