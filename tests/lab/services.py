"""kube-proxy, for the tests that reach a Service by its address."""

from collections.abc import Iterator
from contextlib import contextmanager

from tests.lab.cluster import Lab
from tests.lab.components import flags
from tests.lab.keeper import HOST

_RANGE = HOST.removesuffix(".1") + ".0/24"


@contextmanager
def services(lab: Lab) -> Iterator[None]:
    """Within the block, the API server and the engines reach Services. There is still no DNS."""
    argv = flags(
        "kube-proxy",
        kubeconfig=lab.kubeconfig,
        proxy_mode="iptables",
        # Leave the machine as it is.
        conntrack_max_per_core=0,
        conntrack_tcp_timeout_established=0,
        conntrack_tcp_timeout_close_wait=0,
        iptables_localhost_nodeports="false",
        oom_score_adj=0,
    )
    # A connection needs some route before its address is rewritten.
    lab.run(["ip", "route", "add", _RANGE, "dev", "lo", "src", HOST])
    proxy = lab.daemon("kube-proxy", argv)
    try:
        proxy.wait_until(lambda: "default/kubernetes" in lab.run(["iptables-save"]).stdout, 90)
        yield
    finally:
        proxy.stop()
        lab.run(["kube-proxy", "--cleanup"], check=False)
        lab.run(["ip", "route", "delete", _RANGE])
