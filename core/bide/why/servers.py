"""Whether a part of bide serves a namespace, as far as the Leases and its label show.

`bide serve -n` renews a Lease in the namespace for each part. `bide serve -A` takes those only just
before it writes, so they prove nothing once they are stale. It goes by the namespace's label, and
renews one Lease in its own namespace, which a tenant may not be allowed to read.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from bide.control.leader import (
    CLUSTER_LEASE,
    GATE_LEASE,
    PARTS_ANNOTATION,
    RUNNER_LEASE,
    UNREACHED_ANNOTATION,
    WATCHER_LEASE,
)
from bide.kube.kinds import Lease
from bide.verdicts.labels import DNS_LABEL, MODE_LABEL, OBSERVE, PROTECT
from bide.verdicts.objects import Metadata, epoch, last_written

_USUAL_HOME = "bide"
# A leader renews its Lease every 2 s, and another takes over after 14 s.
_LEASE_LIFE = 20.0

_NO_SERVER = "No bide server watches this namespace, so nothing enforces it."
_NO_RUNNER = "No bide Runner serves this namespace now, so nothing enforces it."
_OBSERVED = f"The namespace is labelled {MODE_LABEL}={OBSERVE}, so nothing enforces it."
_UNKNOWN = "Only a bide server enforces it."
_NO_LEADER_SEEN = (
    "It is not known whether `bide serve -A` is running to enforce it, as you may not read "
    "the Lease {}, or bide is installed in another namespace."
)
_NO_LABEL_SEEN = (
    "It is not known whether `bide serve -A` still serves this namespace, as you may not read "
    "the namespace's labels."
)
_UNREACHED = {
    "gate": "The API server does not reach bide's Gate, so no pod is put in order.",
    "mutator": "The API server does not reach bide's Mutator, so new runs are not protected.",
}


class Service(Struct, frozen=True):
    """Whether a part of bide acts on a namespace. None stands for not known."""

    acts: bool | None
    # A sentence on why the part cannot be counted on, or "" if it can.
    obstacle: str = ""


class Servers(Struct, frozen=True, kw_only=True):
    """What the user may read of the bide servers of one namespace."""

    # The namespace's own Leases, and its `bide/mode` ("" for none). None if they may not be read.
    leases: Sequence[Lease] | None = ()
    mode: str | None = None
    # The `bide-leader` Leases that could be read, by namespace.
    leaders: Mapping[str, Lease] = {}

    def service(self, lease: str, now: float) -> Service:
        """The service of the part that leads by the Lease of this name."""
        held = [x for x in self.leases or () if x.metadata.name == lease and _is_held(x, now)]
        if held and not _home_of(held[0]):
            return Service(True)  # `bide serve -n` heeds no label
        if self.mode == OBSERVE:
            return Service(False, _OBSERVED)
        if homes := self.homes:
            leaders = [self.leaders[home] for home in homes if home in self.leaders]
            leads = any(_is_held(x, now) and lease in _parts(x) for x in leaders)
            unseen = homes[0] not in self.leaders
            if (held and (leads or unseen)) or (leads and self.mode):
                return Service(True)
            if leads:
                return Service(None, _NO_LABEL_SEEN)
            if unseen:
                return Service(None, _NO_LEADER_SEEN.format(f"{homes[0]}/{CLUSTER_LEASE}"))
        if self.leases is None:
            return Service(None, _UNKNOWN)
        return Service(False, _NO_RUNNER if lease == RUNNER_LEASE else _NO_SERVER)

    def unreached(self, now: float) -> list[str]:
        """A sentence on each webhook that the namespace's server says is out of reach."""
        own = [x for x in self.leases or () if x.metadata.name == WATCHER_LEASE]
        held = (x for x in (*own, *self.leaders.values()) if _is_held(x, now))
        said = " ".join(x.metadata.annotations.get(UNREACHED_ANNOTATION, "") for x in held).split()
        return [sentence for part, sentence in _UNREACHED.items() if part in said]

    @property
    def homes(self) -> list[str]:
        """Where the leader of `bide serve -A` may be, if it may act here. The likeliest is first.

        No other namespace is searched, as any tenant can make a Lease of that name in its own.
        """
        ours = (x for x in self.leases or () if x.metadata.name in (WATCHER_LEASE, RUNNER_LEASE))
        named = list(filter(None, map(_home_of, sorted(ours, key=_renewed, reverse=True))))
        if self.mode == PROTECT or (self.mode is None and named):
            return list(dict.fromkeys([*named, _USUAL_HOME]))
        return []


def mode_of(namespace: Metadata) -> str:
    """A namespace's `bide/mode`, or "" if `bide serve -A` would pass it over."""
    mode = namespace.labels.get(MODE_LABEL, "")
    return mode if mode in (OBSERVE, PROTECT) else ""


def _renewed(lease: Lease) -> float:
    """The API server's record of the last write counts, as the holder's clock may be wrong."""
    return last_written(lease.metadata) or epoch(lease.spec.renew_time) or 0.0


def _is_held(lease: Lease, now: float) -> bool:
    return bool(lease.spec.holder_identity) and now - _renewed(lease) < _LEASE_LIFE


def _home_of(lease: Lease) -> str:
    """The namespace of the `bide serve -A` that took this Lease, or "" if none did."""
    _, found, leader = lease.spec.holder_identity.rpartition(" for ")
    home, _, name = leader.partition("/")
    return home if found and name == CLUSTER_LEASE and DNS_LABEL.fullmatch(home) else ""


def _parts(leader: Lease) -> Iterable[str]:
    """The Gate is not listed. It is asked after only once it has refused a pod, so it exists."""
    return [*leader.metadata.annotations.get(PARTS_ANNOTATION, "").split(), GATE_LEASE]
