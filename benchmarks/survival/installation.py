"""bide as pods in the lab, from the output of `bide manifests`."""

import contextlib
import json
from collections.abc import Sequence

from benchmarks.survival.shapes import SPOT_SETTINGS
from tests.deploy.helpers import kubectl
from tests.deploy.installed import HOME, Installed
from tests.lab.cluster import Lab


class Installation:
    """One replica with the Gate and the Mutator, which a fault can kill or freeze.

    With no `namespace` it has the connector too, and serves every namespace that is labelled.
    """

    def __init__(self, lab: Lab, namespace: str = "", flags: Sequence[str] = ()) -> None:
        self._lab, self._home = lab, HOME
        flyte = lab.write("flyte-spot.json", json.dumps({"plugins": {"k8s": SPOT_SETTINGS}}))
        where = ["-A", "--connector", f"--flyte-config={flyte}"]
        if namespace:
            self._home = lab.create_namespace(f"{HOME}-{namespace}")
            where = ["-n", namespace, f"--bide-namespace={self._home}"]
        self._installed = Installed(
            lab, *where, "--gate", "--mutate", *flags, home=self._home, replicas=1
        )
        self._is_struck = False

    def start(self) -> None:
        kubectl(self._lab, "apply", text=self._installed.text)
        self._installed.await_ready()
        self._lab.wait_for(
            lambda: self._installed.total("bide_webhook_reached") == 2,
            what="the API server to reach bide's webhooks",
            interval=1,
        )

    def kill(self) -> None:
        """Kill its process, and let no other take its place."""
        [pod] = self._installed.pods()
        self._lab.api.patch("deployments", "bide", self._home, {"spec": {"replicas": 0}})
        self._signal(pod, "KILL")

    def freeze(self) -> None:
        self._signal(self._installed.pods()[0], "STOP")

    def thaw(self) -> None:
        with contextlib.suppress(RuntimeError):  # the kubelet may have restarted it meanwhile
            self._signal(self._installed.pods()[0], "CONT")

    def crash(self) -> str:
        """The last error in its log that has a traceback, or word of a restart, or else ""."""
        if self._is_struck:
            return ""
        [status] = self._installed.pods()[0]["status"]["containerStatuses"]
        errors = [line["exception"] for line in self._installed.log() if "exception" in line]
        return (
            f"restarted: {status['lastState']}" if status["restartCount"] else "".join(errors[-1:])
        )

    def stop(self) -> None:
        """Remove it, and wait until its pod has gone.

        Flyte keeps one connection to the connector. If kube-proxy's rules went before the pod had
        closed that, Flyte's later calls would get no answer.
        """
        kubectl(self._lab, "delete", "--wait=false", text=self._installed.text)
        self._lab.wait_for(
            lambda: not self._lab.api.list("pods", self._home), what="bide's pod to go", interval=1
        )

    def _signal(self, pod: dict, name: str) -> None:
        self._is_struck = True
        self._installed.signal(pod, name)
