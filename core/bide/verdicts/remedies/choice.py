"""From a task's history and policy to the remedy for its next pod."""

from collections.abc import Sequence

from msgspec.structs import replace

from bide.verdicts import causes
from bide.verdicts.decision import History, Verdict
from bide.verdicts.diagnosis import Action
from bide.verdicts.duration import format_duration
from bide.verdicts.losses import (
    CAPACITY_MOVES,
    ENDLESS_ENDINGS,
    INTERRUPTIONS,
    NO_ON_DEMAND_NODE,
    NO_SPOT_NODE,
    NODE_FAULTS,
    Loss,
    Memory,
)
from bide.verdicts.objects import Pod, epoch
from bide.verdicts.policy import Policy
from bide.verdicts.quantity import spell_bytes
from bide.verdicts.remedies.remedy import Growth, Remedy, remedy_on
from bide.verdicts.spot import Spot
from bide.verdicts.steering import Task

_FIRST_PAUSE, _LONGEST_PAUSE = 2, 60
_WITHOUT_A_NODE = (causes.NO_NODE_FITS.name, causes.CLUSTER_BUSY.name, causes.SCALING_UP.name)


def remedy(history: History, policy: Policy) -> Remedy:
    """How the task's next pod is to differ from the one that it asks for."""
    losses = history.losses
    own = {x.node: x.cause for x in reversed(losses) if x.node and x.cause in NODE_FAULTS}
    nodes = list(dict.fromkeys((*own, *history.failing_nodes)))[: policy.avoided_nodes]
    containers = dict.fromkeys(loss.shortage.container for loss in losses if loss.shortage)
    growths = (_growth(losses, name, policy) for name in containers if policy.max_memory)
    grown = tuple(each for each in growths if each.memory.size > each.asked)
    return Remedy({node: own.get(node, "") for node in nodes}, grown, *_capacity(losses, policy))


def ceiling_of(history: History, policy: Policy) -> str:
    """If the task's last pod ran out of memory and the next cannot have more, a sentence on it."""
    last = history.losses[-1].shortage if history.losses and policy.max_memory else None
    growth = _growth(history.losses, last.container, policy) if last else None
    return growth.account if growth and growth.ceiling else ""


def used_up(history: History, policy: Policy) -> Verdict | None:
    """The verdict on a task whose last pod was lost beyond the policy's budget for such losses."""
    last = history.losses[-1] if history.losses else None
    if not last or not (budget := ENDLESS_ENDINGS.get(last.cause)):
        return None
    lost = sum(ENDLESS_ENDINGS.get(loss.cause) == budget for loss in history.losses)
    if lost <= (most := getattr(policy, budget)):
        return None
    evidence = f"the task has lost {lost} of its pods, the last on node {last.node or 'unknown'}"
    hint = f"{causes.CAUSES[last.cause].meaning} The task has used up {budget}={most}."
    return Verdict(Action.FAIL, last.cause, evidence, hint, None)


def pause_for(history: History) -> int:
    """The least seconds from the creation of the pod that was paid for last to that of the next."""
    return min(_FIRST_PAUSE << min(sum(history.spent.values()) - 1, 10), _LONGEST_PAUSE)


def policy_for(task: Task, policy: Policy) -> Policy:
    """The policy, with the engine's default for `spot_losses` if no layer gives that option."""
    if task.spot_losses and "spot_losses" not in policy.given:
        return Policy(spot_losses=task.spot_losses).over(policy)
    return policy


def capacity_move(
    pod: Pod, verdict: Verdict, policy: Policy, spot: Spot
) -> tuple[float, Verdict] | None:
    """For a pod with no node: when to try the other kind of capacity, and the verdict by then."""
    if verdict.cause not in _WITHOUT_A_NODE:
        return None
    has = remedy_on(pod)
    if has.on_demand:
        cause, hint = NO_ON_DEMAND_NODE, "The next pod may run on spot again."
    elif policy.spot_losses and not has.went_back and spot.is_required_by(pod):
        cause, hint = NO_SPOT_NODE, "The next pod runs on demand."
    else:
        return None
    hint = f"This has outlasted spot_wait={format_duration(policy.spot_wait)}. {hint}"
    due = (epoch(pod.metadata.creation_timestamp) or 0.0) + policy.spot_wait.total_seconds()
    return due, replace(verdict, cause=cause.name, hint=hint)


def cause_of_loss(pod: Pod, cause: str) -> str:
    """What an ending that is no OOM counts as, or "" if it cannot change the next pod."""
    if cause in _WITHOUT_A_NODE:  # which may be the fault of the pod's own remedy
        has = remedy_on(pod)
        return NO_ON_DEMAND_NODE.name if has.on_demand else cause if has.grown else ""
    counts = cause in CAPACITY_MOVES or cause in NODE_FAULTS or cause in INTERRUPTIONS
    return cause if counts else ""


def growth_note(pod: Pod, cause: str) -> str:
    """For a pod that waits for room: a sentence on what bide has added to it, or ""."""
    changes = (
        f"{x.title} from {spell_bytes(x.asked)} to {spell_bytes(x.memory.size)}"
        for x in (remedy_on(pod).grown if cause in _WITHOUT_A_NODE else ())
    )
    grown = " and ".join(changes)
    return grown and f"bide grew {grown}, after it ran out of memory."


def _growth(losses: Sequence[Loss], container: str, policy: Policy) -> Growth:
    own = [x.shortage for x in losses if x.shortage and x.shortage.container == container]
    asked, *also_tried = sorted({each.had.size for each in own})
    last = max(reversed(own), key=lambda each: each.had.size)
    had, most = last.had, policy.max_memory
    memory = Memory(
        max(had.request, min(last.could_have.request, most)),
        max(had.limit, min(last.could_have.limit, most)),
    )
    ceiling = ""
    if any(loss.cause in _WITHOUT_A_NODE for loss in losses):
        ceiling = "no node took the larger pod"
    elif memory.size == had.size:
        ceiling = f"max_memory is {spell_bytes(most)}" if had.size >= most else last.bound
    return Growth(container, asked, tuple(also_tried), had if ceiling else memory, ceiling)


def _capacity(losses: Sequence[Loss], policy: Policy) -> tuple[str, bool]:
    """Why the next pod runs on demand, if it does, and whether the task has gone back before."""
    lost, why, went_back = 0, "", False
    for loss in losses if policy.spot_losses else ():
        if loss.cause == NO_ON_DEMAND_NODE.name:
            lost, why, went_back = 0, "", True
        elif loss.cause == NO_SPOT_NODE.name:
            why = f"no spot node came in {format_duration(policy.spot_wait)}"
        elif loss.cause in INTERRUPTIONS and (lost := lost + 1) == policy.spot_losses:
            why = why or f"the task has lost spot_losses={lost} pods"
    return why, went_back
