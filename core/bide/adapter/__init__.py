"""All that an engine's adapter may import from bide. `lint-imports` refuses anything else.

This module has what the translating layer needs, and every command loads it. Each larger job has
a module of its own, so that a command loads only what it uses: `check`, `claims`, `commands`,
`deploy`, `mutate`, `parallelism`, `serve` and `why`.
"""

from bide.capacity.claimant import Claimant, Holding
from bide.errors import BideError, first_cause
from bide.plugins import diagnose, hookimpl, installed_plugins
from bide.verdicts import causes
from bide.verdicts.causes import EXITED
from bide.verdicts.clocks import Clocks
from bide.verdicts.decision import MESSAGE_PREFIX, History, Verdict, decide
from bide.verdicts.diagnosis import Action, Cause, Diagnosis, Observation, excerpt
from bide.verdicts.duration import DurationError, format_duration, parse_duration
from bide.verdicts.labels import ATTEMPT_LABEL, OBJECT_NAME
from bide.verdicts.losses import CAPACITY_MOVES, NO_SPOT_NODE
from bide.verdicts.mark import (
    HARDEN_ANNOTATION,
    IGNORE_ANNOTATION,
    VERDICT_ANNOTATION,
    Mark,
    is_ignored,
    is_opted_out,
    says_no,
)
from bide.verdicts.objects import (
    UNREADABLE,
    Condition,
    Event,
    Fields,
    Metadata,
    NodeRequirement,
    OwnerReference,
    Pod,
    Status,
    Terminated,
    Toleration,
    epoch,
    latest,
    timestamp,
)
from bide.verdicts.outlook import Outlook
from bide.verdicts.policy import (
    FORMAT_VERSION,
    POLICY_ANNOTATION,
    POLICY_PROBLEM_ANNOTATION,
    Policy,
    PolicyError,
    PolicyOptions,
    SitePolicy,
    read_known_options,
    read_stored,
)
from bide.verdicts.quantity import QuantityError, parse_quantity
from bide.verdicts.roles import INJECTED, PULL_CONTAINER, Roles
from bide.verdicts.rules import diagnose_builtin
from bide.verdicts.rules.endings import KUBELET_ENDINGS
from bide.verdicts.rules.exits import diagnose_exit
from bide.verdicts.rules.helpers import MESH_VALIDATORS
from bide.verdicts.rules.refusals import diagnose_refusal
from bide.verdicts.spot import Spot, has_label
from bide.verdicts.steering import (
    Attempt,
    Lineage,
    Patch,
    Remove,
    Replacement,
    RunKind,
    Standing,
    Step,
    Task,
    fail_unbound,
    fnv32,
    new_pod_pulls_sooner,
    pull_just_failed,
    show_message,
    stop_by_deadline,
)
from bide.verdicts.transitions import Kind, Transition
from bide.verdicts.waiting_reasons import WaitingReasons

__all__ = [
    "ATTEMPT_LABEL",
    "CAPACITY_MOVES",
    "EXITED",
    "FORMAT_VERSION",
    "HARDEN_ANNOTATION",
    "IGNORE_ANNOTATION",
    "INJECTED",
    "KUBELET_ENDINGS",
    "MESH_VALIDATORS",
    "MESSAGE_PREFIX",
    "NO_SPOT_NODE",
    "OBJECT_NAME",
    "POLICY_ANNOTATION",
    "POLICY_PROBLEM_ANNOTATION",
    "PULL_CONTAINER",
    "UNREADABLE",
    "VERDICT_ANNOTATION",
    "Action",
    "Attempt",
    "BideError",
    "Cause",
    "Claimant",
    "Clocks",
    "Condition",
    "Diagnosis",
    "DurationError",
    "Event",
    "Fields",
    "History",
    "Holding",
    "Kind",
    "Lineage",
    "Mark",
    "Metadata",
    "NodeRequirement",
    "Observation",
    "Outlook",
    "OwnerReference",
    "Patch",
    "Pod",
    "Policy",
    "PolicyError",
    "PolicyOptions",
    "QuantityError",
    "Remove",
    "Replacement",
    "Roles",
    "RunKind",
    "SitePolicy",
    "Spot",
    "Standing",
    "Status",
    "Step",
    "Task",
    "Terminated",
    "Toleration",
    "Transition",
    "Verdict",
    "WaitingReasons",
    "causes",
    "decide",
    "diagnose",
    "diagnose_builtin",
    "diagnose_exit",
    "diagnose_refusal",
    "epoch",
    "excerpt",
    "fail_unbound",
    "first_cause",
    "fnv32",
    "format_duration",
    "has_label",
    "hookimpl",
    "installed_plugins",
    "is_ignored",
    "is_opted_out",
    "latest",
    "new_pod_pulls_sooner",
    "parse_duration",
    "parse_quantity",
    "pull_just_failed",
    "read_known_options",
    "read_stored",
    "says_no",
    "show_message",
    "stop_by_deadline",
    "timestamp",
]
