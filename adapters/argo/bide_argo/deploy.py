"""Argo's part in `bide manifests`: the permissions for Jobs, claims and the Mutator."""

import argparse
from functools import partial

from bide.adapter import BideError
from bide.adapter.deploy import CLUSTER, Part, Permission, Settings, changes_only
from bide_argo.mutating.options import FLAG, places

PHASE_LABEL = "workflows.argoproj.io/phase"
COMPLETED_LABEL = "workflows.argoproj.io/completed"
WAIT_ANNOTATION = "bide/claim-wait"
# How Argo's message starts while it cannot create a workflow's volume claims.
WAITING = "Waiting for a PVC to be created. "

JOBS = Part(
    "argo-jobs",
    (
        Permission(
            "events", ("list", "watch", "create"), "Find Jobs that are refused pods, and say so"
        ),
        Permission("jobs.batch", ("get",), "See whether such a Job has ever had a pod"),
        Permission("jobs.batch", ("delete",), "End the wait of such a Job", acts=True),
        Permission("pods", ("get",), "Read the policy of the step that made it"),
        Permission("pods", ("patch",), "Give that step the cause", acts=True),
    ),
    only_with="argoproj.io",
)

# Whoever can change a Workflow's spec, or the templates in its status, can run any pod.
_ONLY_ENDS_A_WAIT = (
    "oldObject.?status.?phase.orValue('') == 'Pending'",
    f"oldObject.?status.?message.orValue('').startsWith('{WAITING}')",
    "object.?status.?phase.orValue('') in ['Pending', 'Error']",
    changes_only("", "metadata", "status"),
    changes_only("metadata", "labels", "annotations", "generation", "managedFields"),
    changes_only("metadata.labels", PHASE_LABEL, COMPLETED_LABEL),
    changes_only("metadata.annotations", WAIT_ANNOTATION),
    changes_only("status", "phase", "message", "startedAt", "finishedAt", "conditions"),
)
_WORKFLOWS = "workflows.argoproj.io"
CLAIMS = Part(
    "argo-claims",
    (
        Permission(_WORKFLOWS, ("get", "list", "watch"), "Find workflows that are refused a claim"),
        Permission("resourcequotas", ("get",), "See that the quota still refuses it"),
        Permission("events", ("create",), "Say so"),
        Permission(
            _WORKFLOWS,
            ("patch",),
            "Time and end a workflow's wait for a claim",
            acts=True,
            only_if=_ONLY_ENDS_A_WAIT,
        ),
    ),
    only_with="argoproj.io",
    without="an Argo workflow whose volume claim a quota refuses waits for ever",
)


def mutator_part(args: argparse.Namespace) -> Part | None:
    """What the Mutator reads for a Workflow. Under `-A`, bide may list every ConfigMap anyway."""
    if not args.mutate:
        if args.argo_config_map:
            raise BideError(f"{FLAG} needs --mutate")
        return None
    reading = partial(Permission, verbs=("get",), acts=True)
    copies, defaults = "Harden the templates that a workflow refers to", "Read workflowDefaults"
    names = [""] if args.all_namespaces else dict.fromkeys(name for _, name in places(args))
    rules = (
        reading("workflowtemplates.argoproj.io", why=copies),
        reading("clusterworkflowtemplates.argoproj.io", why=copies, namespace=CLUSTER),
        *(reading("configmaps", why=defaults, name=name, namespace=CLUSTER) for name in names),
    )
    return Part("argo-mutator", rules, only_with="argoproj.io")


def settings(args: argparse.Namespace) -> Settings:
    flags = {"--no-argo-jobs": args.no_argo_jobs, "--no-argo-claims": args.no_argo_claims}
    given = [flag for flag, is_given in flags.items() if is_given]
    return Settings(flags=(*given, *(f"{FLAG}={place}" for place in args.argo_config_map)))
