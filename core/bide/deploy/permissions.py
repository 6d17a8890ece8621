"""The permissions of the core's parts. The roles, their check and the manual come from here."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pluggy

from bide.admission.registration import GROUP, MUTATING, VALIDATING
from bide.admission.routes import GATE, MUTATOR
from bide.control.losses import GROWTH_PART
from bide.control.nodes import NODES_PART, WITHOUT_NODES
from bide.deploy.confinement import only_own_webhooks
from bide.deploy.terms import CLUSTER, Part, Permission
from bide.verdicts.labels import OBSERVE, PROTECT, WAITS_FOR_LABEL
from bide.verdicts.steering import RunKind

_LEASES = "leases.coordination.k8s.io"
_FOLLOW = ("list", "watch")


def _leading(lease: str, why: str, namespace: str | None = None) -> tuple[Permission, ...]:
    return (
        Permission(_LEASES, ("create",), why, "", namespace, acts=True),
        Permission(_LEASES, ("get", "patch"), why, lease, namespace, acts=True),
    )


_EVENTS = Permission("events", (*_FOLLOW, "create"), "Read evidence, and report verdicts")
_QUOTAS = (
    Permission("resourcequotas", _FOLLOW, "Know what room there is"),
    Permission("limitranges", _FOLLOW, "Know a pod's default requests"),
)

WATCHER = (
    Permission("pods", ("get", *_FOLLOW), "Judge pods"),
    Permission("pods", ("patch", "delete"), "Store clocks, and end or replace pods", acts=True),
    Permission("pods/status", ("patch",), "Give the engine the cause", acts=True),
    _EVENTS,
    Permission("configmaps", _FOLLOW, "Read each run's count of replacements"),
    Permission("configmaps", ("create", "patch"), "Keep that count", acts=True),
    *_leading("bide-watcher", "Be the only server that acts on a pod"),
)

# For a plugin's part that uses the Runner. `Runner.forget` also deletes ConfigMaps.
RUNNER = (
    Permission("pods", ("get", *_FOLLOW, "create", "delete"), "Run each attempt's pod"),
    Permission("configmaps", ("get", *_FOLLOW, "create", "patch"), "Keep attempt records"),
    _EVENTS,
    *_QUOTAS,
    *_leading("bide-runner", "Be the only server that runs an attempt"),
)

# A server with `-n` uses this too if it has it, but namespaced roles cannot give it.
NODES = Part(
    NODES_PART,
    (
        Permission(
            "nodes", _FOLLOW, "Know where a pod could fit, and which nodes are dead", "", CLUSTER
        ),
    ),
    without=WITHOUT_NODES,
)

_GATE = (Permission("pods", _FOLLOW, "See when quota is freed"), *_QUOTAS)
# Under `-A` the server's one leader keeps every namespace's line.
_GATE_LEADERS = (
    Permission(_LEASES, _FOLLOW, "Find the replica that keeps the line", acts=True),
    *_leading("bide-gate", "Elect that replica"),
)
# The roles of the first release lack this part, so it is not insisted on.
_GATE_LINE = Part(
    "gate-line",
    (
        Permission(_LEASES, ("get",), "Learn which pods have waited", "bide-gate-line"),
        Permission(_LEASES, ("create",), "Note which pods have waited", acts=True),
        Permission(_LEASES, ("patch",), "Note which pods have waited", "bide-gate-line", acts=True),
    ),
    without="a Gate that takes over does not know which pods were in line",
)


_GROWTH = Part(
    GROWTH_PART,
    tuple(replace(each, why="Know how much memory a pod could have") for each in _QUOTAS),
    without="no engine's pod is given more memory",
)


def _registering(
    args: argparse.Namespace,
    home: str,
    configuration: str,
    kinds: Iterable[tuple[str, str]],
    modes: Sequence[str],
) -> tuple[Permission, ...]:
    """What a part needs to have the API server send it new objects of these kinds."""
    resource = f"{configuration}.{GROUP}"
    if not args.gate_service:
        verbs, probed = ("list", "create", "patch", "delete"), home if args.all_namespaces else None
        return Permission(resource, verbs, "Register itself", namespace=CLUSTER), _probing(probed)
    # The manifests hold both objects, empty, so that bide need not be able to create any.
    namespace, service = _service(args, home)
    return (
        Permission(
            "secrets", ("get", "patch"), "Share its certificate", f"{service}-tls", namespace
        ),
        Permission(
            resource,
            ("patch",),
            "Register webhooks that fail open, for new objects in the served namespaces",
            f"{service}.{namespace}",
            CLUSTER,
            only_if=(only_own_webhooks(namespace, service, kinds, modes),),
        ),
    )


def _service(args: argparse.Namespace, home: str) -> tuple[str, str]:
    namespace, _, service = args.gate_service.rpartition("/")
    return namespace or home, service


def _probing(namespace: str | None) -> Permission:
    why = "Show by a dry run that its webhooks are reached"
    return Permission(_LEASES, ("create",), why, namespace=namespace)


def _releasing(args: argparse.Namespace, home: str) -> Iterator[Permission]:
    """What it takes to leave no pod waiting for bide, when a label or bide itself is removed."""
    if not args.all_namespaces:
        return
    is_held = (
        f"oldObject.metadata.?labels[?'{WAITS_FOR_LABEL}'].orValue('') == '{home}'"
        " && oldObject.status.phase == 'Pending'"
    )
    why = "Release a pod that waits for it, where the label has gone"
    yield Permission("pods", (*_FOLLOW, "delete"), why, acts=True, anywhere_if=is_held)
    if args.gate_service:
        name = "{1}.{0}".format(*_service(args, home))
        why = "Switch itself off, when Helm uninstalls it"
        yield Permission(f"{MUTATING}.{GROUP}", ("delete",), why, name, CLUSTER)


def _webhook_parts(
    args: argparse.Namespace, plugins: pluggy.PluginManager, home: str
) -> Iterator[Part]:
    if args.gate:
        own = _registering(args, home, VALIDATING, [("", "pods")], (OBSERVE, PROTECT))
        yield Part(GATE, _GATE + (() if args.all_namespaces else _GATE_LEADERS) + own)
        yield _GATE_LINE
    if args.mutate:
        kinds = {(each.group, each.plural) for each in plugins.hook.bide_mutation(args=args)}
        own = _registering(args, home, MUTATING, kinds, (PROTECT,))
        yield Part(MUTATOR, (*own, *_releasing(args, home)))
        yield _GROWTH
    # Under `-A`, the right to create the leader's Lease serves.
    if args.gate_service and not args.all_namespaces:
        loss = "bide cannot tell whether the API server reaches its webhooks"
        yield Part("probe", (_probing(_service(args, home)[0]),), without=loss)


def _reading(kind: RunKind) -> Part:
    """The roles of an earlier installation lack this part, so it is not insisted on."""
    group = kind.api_version.partition("/")[0]
    rule = Permission(
        f"{kind.plural}.{group}", ("get", *_FOLLOW), "Learn which pods a run has given up"
    )
    return Part(kind.part, (rule,), only_with=group, without=kind.without)


def parts_of(args: argparse.Namespace, plugins: pluggy.PluginManager, home: str) -> list[Part]:
    """The parts that `bide serve` runs with these flags, each with only what it then needs.

    `home` is the server's own namespace, wherever the flags name no other.
    """
    parts = [Part("watcher", WATCHER)]
    leader_in = (args.bide_namespace or home) if args.all_namespaces else None
    if leader_in:
        find = Permission("namespaces", _FOLLOW, "Find the labelled namespaces", namespace=CLUSTER)
        parts.insert(
            0, Part("server", (find, *_leading("bide-leader", "Elect a leader", leader_in)))
        )
    if args.all_namespaces or args.force_delete_on_dead_nodes:
        parts.append(NODES)
    parts += _webhook_parts(args, plugins, leader_in or home)
    added = [*plugins.hook.bide_serve_part(args=args), *map(_reading, plugins.hook.bide_run_kind())]
    parts += sorted(added, key=lambda part: part.name)
    if not args.observe:
        return parts
    return [replace(p, permissions=tuple(r for r in p.permissions if not r.acts)) for p in parts]
