"""What the label and the Leases prove about who enforces a deadline."""

import msgspec
import pytest

from bide.kube.kinds import Lease
from bide.why.servers import Servers
from tests.builders import T0
from tests.why.snapshots import lease

NOW, STALE = 100, 0
FOR_HOME = "server for home/bide-leader"


def own(renewed, holder=FOR_HOME):
    return [lease("bide-watcher", renewed, holder)]


def leader(renewed, parts="bide-watcher", home="home"):
    made = lease("bide-leader", renewed)
    made["metadata"]["annotations"] = {"bide/parts": parts}
    return {home: made}


def service(name, mode, leases, leaders):
    servers = Servers(
        mode=mode,
        leases=msgspec.convert(leases, list[Lease] | None),
        leaders=msgspec.convert(leaders, dict[str, Lease]),
    )
    return servers.service(name, T0 + NOW)


@pytest.mark.parametrize(
    ("mode", "leases", "leaders", "acts", "because"),
    [
        ("protect", [], leader(NOW, home="bide"), True, ""),
        ("protect", None, leader(NOW, home="bide"), True, ""),
        ("protect", own(STALE), leader(NOW), True, ""),
        ("protect", own(STALE), leader(STALE) | leader(NOW, home="bide"), True, ""),
        ("protect", own(NOW), {}, True, ""),
        ("protect", own(NOW), leader(STALE), False, "No bide server"),
        ("protect", [], leader(STALE, home="bide"), False, "No bide server"),
        ("protect", None, leader(STALE, home="bide"), None, "Only a bide server"),
        ("protect", own(STALE), {}, None, "the Lease home/bide-leader"),
        ("protect", own(STALE), leader(STALE, home="bide"), None, "the Lease home/bide-leader"),
        ("protect", own(STALE, "x for ../bide-leader"), {}, None, "the Lease bide/bide-leader"),
        ("protect", [], leader(NOW), None, "the Lease bide/bide-leader"),
        ("observe", own(NOW), leader(NOW), False, "bide/mode=observe"),
        ("observe", own(NOW, "started with -n"), {}, True, ""),
        ("", own(NOW), leader(NOW), False, "No bide server"),
        (None, [], {}, False, "No bide server"),
        (None, own(NOW), {}, True, ""),
        (None, own(STALE), {}, None, "the Lease home/bide-leader"),
        (None, own(STALE), leader(NOW), None, "the namespace's labels"),
    ],
)
def test_the_watcher(mode, leases, leaders, acts, because):
    found = service("bide-watcher", mode, leases, leaders)

    assert (found.acts, bool(found.obstacle)) == (acts, bool(because))
    assert because in found.obstacle


@pytest.mark.parametrize("parts", ["bide-watcher", "bide-watcher bide-runner"])
def test_a_leader_stands_only_for_the_parts_that_it_names(parts):
    found = service("bide-runner", "protect", own(STALE), leader(NOW, parts))

    assert found.acts is ("bide-runner" in parts)
