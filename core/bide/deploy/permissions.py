"""The permissions of the core's parts. The roles, their check and the manual come from here."""

import argparse
from dataclasses import replace

import pluggy

from bide.control.nodes import NODES_PART, WITHOUT_NODES
from bide.deploy.terms import CLUSTER, Part, Permission
from bide.verdicts.steering import RunKind

_LEASES = "leases.coordination.k8s.io"
_WEBHOOKS = "validatingwebhookconfigurations.admissionregistration.k8s.io"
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


def _gate_on_loopback(probed: str | None) -> tuple[Permission, ...]:
    verbs = ("list", "create", "patch", "delete")
    return (
        Permission(_WEBHOOKS, verbs, "Register itself", namespace=CLUSTER),
        Permission(_LEASES, ("create",), "Show by a dry run that it is reached", namespace=probed),
    )


def _gate_behind(namespace: str, service: str) -> tuple[Permission, ...]:
    """The manifests hold both objects, empty, so that the Gate need not be able to create any."""
    return (
        Permission(
            "secrets", ("get", "patch"), "Share its certificate", f"{service}-tls", namespace
        ),
        Permission(_WEBHOOKS, ("patch",), "Register itself", f"{service}.{namespace}", CLUSTER),
    )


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
    if args.gate:
        namespace, _, service = (args.gate_service or "").rpartition("/")
        reach = (
            _gate_behind(namespace or home, service) if service else _gate_on_loopback(leader_in)
        )
        parts += [Part("gate", _GATE + (() if leader_in else _GATE_LEADERS) + reach), _GATE_LINE]
    added = [*plugins.hook.bide_serve_part(args=args), *map(_reading, plugins.hook.bide_run_kind())]
    parts += sorted(added, key=lambda part: part.name)
    if not args.observe:
        return parts
    return [replace(p, permissions=tuple(r for r in p.permissions if not r.acts)) for p in parts]
