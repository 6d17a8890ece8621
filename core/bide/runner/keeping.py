"""The pods of failed attempts, which stay for `keep_failed` so that their logs can be read.

The record says when its attempt failed, so any later leader deletes the pod on time. A finished pod
holds no CPU or memory, but it still counts as an object, and goes early if others wait for that.
"""

import logging
from dataclasses import dataclass

from bide.capacity.charge import ResourceQuota, amounts_of, charge_of
from bide.control.controller import Controller
from bide.control.quotas import Quotas
from bide.kube.flag import Flag
from bide.runner.attempt import Phase
from bide.runner.record import Record
from bide.verdicts.objects import Pod
from bide.verdicts.policy import read_stored

log = logging.getLogger(__name__)

_TICK = 1.0
# How long the kubelet may take to stop a pod's sidecars and sandbox, and give it the phase Failed.
_TIME_TO_FAIL = 120.0
_POD_COUNT = "count/pods"
_STORAGE = ("persistentvolumeclaims", "requests.storage")


@dataclass(slots=True)
class _Kept:
    """A failed pod that stays."""

    pod: Pod
    failed_at: float
    until: float
    # Others wait for the quota that it holds.
    wanted: bool = False


class Keeper:
    """One namespace's kept pods. A record whose pod is to go comes up in its controller."""

    def __init__(self, controller: Controller) -> None:
        self._controller, self._clock = controller, controller.clock
        self._site = controller.namespace.site
        self._queue = controller.namespace.shared(Quotas).queue
        self._keeps_some = Flag()
        self._kept: dict[str, _Kept] = {}

    def keeps(self, record: Record, pod: Pod) -> bool:
        """Whether this pod of a finished attempt stays for now."""
        name, state, request = record.metadata.name, record.state, record.request
        if state.phase is not Phase.FAILED or state.failed_at is None:
            return False
        if record.generation_of(pod) != state.generation:
            return False
        known = self._kept.pop(name, None)
        seconds = self._seconds_to_keep(request.policy, request.keep_by_default)
        if pod.status.phase != "Failed":
            seconds = min(seconds, _TIME_TO_FAIL) if _is_about_to_fail(pod) else 0.0
        until = state.failed_at + seconds
        going = record.metadata.deletion_timestamp or pod.metadata.deletion_timestamp
        if going or not seconds or self._clock.now() >= until or self._holds_storage(pod):
            return False
        if known and known.wanted:
            return False
        self._kept[name] = _Kept(pod, state.failed_at, until)
        self._keeps_some.set()
        return True

    def forget(self, name: str) -> None:
        self._kept.pop(name, None)

    async def run(self) -> None:
        was_full: set[str] = set()
        while True:
            if not self._kept:
                self._keeps_some.clear()
                await self._keeps_some.wait()
            await self._clock.sleep(_TICK)
            if not self._controller.leads:
                self._kept.clear()
            # A quota is full for a moment whenever the last pod in line takes the last place.
            full = self._full_quotas() if self._kept and self._queue else {}
            if lasting := [quota for name, quota in full.items() if name in was_full]:
                self._make_room(lasting)
            was_full = set() if lasting else set(full)
            now = self._clock.now()
            for name, kept in self._kept.items():
                if kept.wanted or now >= kept.until:
                    self._controller.work.add(name)

    def _seconds_to_keep(self, policy: str, by_default: bool) -> float:
        wanted = read_stored(policy).policy.over(self._site.defaults)
        if by_default or "keep_failed" in wanted.given:
            return self._site.resolve(wanted).keep_failed.total_seconds()
        return 0.0

    def _holds_storage(self, pod: Pod) -> bool:
        """An ephemeral volume's claim goes only with its pod, and no queue shows who needs one."""
        return any(volume.ephemeral is not None for volume in pod.spec.volumes) and any(
            resource.endswith(_STORAGE)
            for quota in self._queue.usage.quotas.values()
            for resource in quota.status.hard
        )

    def _full_quotas(self) -> dict[str, ResourceQuota]:
        return {
            name: quota
            for name, quota in self._queue.usage.quotas.items()
            if (limit := amounts_of(quota.status.hard).get(_POD_COUNT))
            and amounts_of(quota.status.used).get(_POD_COUNT, 0) >= limit
        }

    def _make_room(self, quotas: list[ResourceQuota]) -> None:
        """Give up one pod that these quotas count for each pod in line, the oldest first."""
        needed = len(self._queue)
        for kept in sorted(self._kept.values(), key=lambda kept: kept.failed_at):
            if not needed:
                return
            charge = charge_of(kept.pod.spec)
            if any(_POD_COUNT in charge.against(quota) for quota in quotas):
                meta = kept.pod.metadata
                log.info("failed pod %s/%s goes, as others need quota", meta.namespace, meta.name)
                kept.wanted, needed = True, needed - 1


def _is_about_to_fail(pod: Pod) -> bool:
    """Whether its containers have failed, and only the kubelet's last report is missing."""
    if pod.finished or pod.spec.restart_policy != "Never":
        return False
    inits = [s for s in pod.status.init_container_statuses if not pod.is_sidecar(s.name)]
    if any(status.state.terminated and status.state.terminated.exit_code for status in inits):
        return True
    endings = [status.state.terminated for status in pod.status.container_statuses]
    return all(endings) and any(ending and ending.exit_code for ending in endings)
