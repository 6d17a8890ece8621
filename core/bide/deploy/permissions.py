"""Every call that the core makes. The roles, the check at start and the manual come from here."""

import argparse
from dataclasses import replace

import pluggy

from bide.deploy.terms import Part, Permission
from bide.verdicts.steering import RunKind

_LEASES = "leases.coordination.k8s.io"
_WEBHOOKS = "validatingwebhookconfigurations.admissionregistration.k8s.io"
_FOLLOW = ("list", "watch")


def _leading(lease: str) -> tuple[Permission, ...]:
    return (
        Permission(_LEASES, ("create",), "Elect a leader", acts=True),
        Permission(_LEASES, ("get", "patch"), "Elect a leader", name=lease, acts=True),
    )


_EVENTS = Permission("events", (*_FOLLOW, "create"), "Read evidence, and report verdicts")
_QUOTAS = (
    Permission("resourcequotas", _FOLLOW, "Know what room there is"),
    Permission("limitranges", _FOLLOW, "Know a pod's default requests"),
)

WATCHER = (
    Permission("pods", ("get", *_FOLLOW), "Judge pods"),
    Permission("pods", ("patch", "delete"), "Store clocks; end and replace pods", acts=True),
    Permission("pods/status", ("patch",), "Give the engine the cause", acts=True),
    _EVENTS,
    Permission("configmaps", _FOLLOW, "Read each run's count of replacements"),
    Permission("configmaps", ("create", "patch"), "Keep that count", acts=True),
    *_leading("bide-watcher"),
)

# For a plugin's part that uses the Runner. `Runner.forget` also deletes ConfigMaps.
RUNNER = (
    Permission("pods", ("get", *_FOLLOW, "create", "delete"), "Run each attempt's pod"),
    Permission("configmaps", ("get", *_FOLLOW, "create", "patch"), "Keep attempt records"),
    _EVENTS,
    *_QUOTAS,
    *_leading("bide-runner"),
)

_GATE = (
    Permission("pods", _FOLLOW, "See quota freed"),
    *_QUOTAS,
    Permission(_LEASES, _FOLLOW, "Find the replica that orders", acts=True),
    *_leading("bide-gate"),
)
_GATE_ON_LOOPBACK = (
    Permission(_WEBHOOKS, ("list", "create", "patch", "delete"), "Register itself", namespace=""),
    Permission(_LEASES, ("create",), "Make the dry run that shows that it is reached"),
)


def _gate_behind(namespace: str, service: str) -> tuple[Permission, ...]:
    """The manifests hold both objects, empty, so that the Gate need not be able to create any."""
    return (
        Permission(
            "secrets", ("get", "patch"), "Share its certificate", f"{service}-tls", namespace
        ),
        Permission(_WEBHOOKS, ("patch",), "Register itself", f"{service}.{namespace}", ""),
    )


def _reading(kind: RunKind) -> Part:
    """The roles of an earlier installation lack this part, so it is not insisted on."""
    group = kind.api_version.partition("/")[0]
    rule = Permission(f"{kind.plural}.{group}", ("get", *_FOLLOW), "Read what runs say of pods")
    return Part(kind.part, (rule,), only_with=group, without=kind.without)


def parts_of(args: argparse.Namespace, plugins: pluggy.PluginManager, home: str) -> list[Part]:
    """The parts that `bide serve` runs with these flags, each with only what it then needs.

    `home` is the namespace of a Service that is given without one.
    """
    parts = [Part("watcher", WATCHER)]
    if args.gate and args.gate_service:
        namespace, _, service = args.gate_service.rpartition("/")
        parts.append(Part("gate", _GATE + _gate_behind(namespace or home, service)))
    elif args.gate:
        parts.append(Part("gate", _GATE + _GATE_ON_LOOPBACK))
    added = [*plugins.hook.bide_serve_part(args=args), *map(_reading, plugins.hook.bide_run_kind())]
    parts += sorted(added, key=lambda part: part.name)
    if not args.observe:
        return parts
    return [replace(p, permissions=tuple(r for r in p.permissions if not r.acts)) for p in parts]
