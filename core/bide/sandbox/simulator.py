"""The process that plays every node: `simulator FOLDER SETTINGS`."""

import asyncio
import sys
import time
from datetime import UTC, datetime
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path

import msgspec

from bide.kube import Client, api_path
from bide.kube.client import ANYTHING
from bide.sandbox import registry
from bide.sandbox.calls import Calls
from bide.sandbox.kubelets import Kubelets
from bide.sandbox.programs import kubernetes_version
from bide.sandbox.settings import SandboxSettings
from bide.verdicts.objects import timestamp

_leases = partial(api_path, "coordination.k8s.io/v1", "leases", "kube-node-lease")
_HEARTBEAT = 10
_CONDITIONS = (
    ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
    ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
    ("PIDPressure", "False", "KubeletHasSufficientPID"),
    ("Ready", "True", "KubeletReady"),
)


def _node(name: str, address: str, settings: SandboxSettings) -> dict[str, object]:
    room = {
        "cpu": settings.cpu,
        "memory": settings.memory,
        "pods": str(settings.pods),
        "ephemeral-storage": "1Ti",
    }
    labels = {"hostname": name, "os": "linux", "arch": "amd64"}
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), timestamp(time.time()))
    return {
        "metadata": {"name": name, "labels": {f"kubernetes.io/{k}": v for k, v in labels.items()}},
        "status": {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": address}],
            "conditions": [
                {"type": kind, "status": status, "reason": reason, **times}
                for kind, status, reason in _CONDITIONS
            ],
            "nodeInfo": {
                "kubeletVersion": f"v{kubernetes_version()}",
                "operatingSystem": "linux",
                "architecture": "amd64",
                "containerRuntimeVersion": "simulated://1",
            },
        },
    }


def _lease(name: str) -> dict[str, object]:
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    spec = {"holderIdentity": name, "leaseDurationSeconds": 4 * _HEARTBEAT, "renewTime": now}
    return {"metadata": {"name": name}, "spec": spec}


async def _create(calls: Calls, path: str, body: object) -> None:
    await calls.make(lambda client: client.create(path, body), tolerate=(409,))


async def _beat(calls: Calls, name: str) -> None:
    while True:
        await asyncio.sleep(_HEARTBEAT)
        await calls.make(lambda c: c.patch(_leases(name), _lease(name)), tolerate=(404,))


async def _main(folder: Path, settings: SandboxSettings) -> None:
    # The addresses are only for show. They lead nowhere but to this machine.
    first = IPv4Address("127.1.0.1")
    addresses = {name: str(first + index) for index, name in enumerate(settings.node_names)}
    async with Client.connect(folder / "controllers.kubeconfig") as client:
        calls = Calls(client, width=4)
        await calls.make(lambda client: client.get("/readyz", accept=ANYTHING))
        for namespace in (registry.NAMESPACE, "kube-node-lease"):
            await _create(calls, "/api/v1/namespaces", {"metadata": {"name": namespace}})
        await _create(calls, registry.COLLECTION, {"metadata": {"name": registry.NAME}})
        async with asyncio.TaskGroup() as tasks:
            for name, address in addresses.items():
                await _create(calls, "/api/v1/nodes", _node(name, address, settings))
                await _create(calls, _leases(), _lease(name))
                tasks.create_task(_beat(calls, name))
            if settings.simulate:
                await Kubelets(client, addresses, settings.speed, tasks).start()
            (folder / "simulator.ready").touch()
            await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_main(Path(sys.argv[1]), msgspec.json.decode(sys.argv[2], type=SandboxSettings)))
