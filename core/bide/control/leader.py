"""Who acts in a namespace: the winner of an election there, or the leader of the whole cluster.

Either way, a replica writes to a pod only while it holds the part's Lease in the pod's namespace.
That is why two servers never act on one pod, whatever their flags and releases.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bide.control.lease import TRUSTED, LeaseLock, new_identity
from bide.kube import ApiError, Client
from bide.kube.backoff import pause_after
from bide.kube.flag import Flag

log = logging.getLogger(__name__)

WATCHER_LEASE, RUNNER_LEASE, GATE_LEASE = "bide-watcher", "bide-runner", "bide-gate"
# Under `-A`, in bide's own namespace. Its annotation names the Leases that it stands for.
CLUSTER_LEASE, PARTS_ANNOTATION = "bide-leader", "bide/parts"
# On a leader's Lease: the parts whose webhooks the API server does not reach.
UNREACHED_ANNOTATION = "bide/unreached"

_RENEW_EVERY = 2.0
_TRY_EVERY = 1.0
# How often a deputy looks whether the other server has gone.
_LOOK_EVERY = 3.0


def address_in(identity: str) -> str:
    """The address of a holder's admission server, with which its identity ends if it has one."""
    return identity.partition("@")[2]


class Leader:
    """One replica's claim to do one job. Keep `run` running.

    Work is done while it `leads`, and each write follows right after `await confirm()`.
    """

    def __init__(self, lock: LeaseLock) -> None:
        self.lock = lock
        # Whether the first try is over, whoever won, and the answer if it was for want of a role.
        self.contested = False
        self.refusal: ApiError | None = None
        self._listeners: dict[Callable[[], None], None] = {}

    @property
    def leads(self) -> bool:
        return self.lock.seconds_left > 0

    @property
    def address(self) -> str:
        """Where the leader's admission server listens, if there is a leader and it has one."""
        return address_in(self.lock.holder)

    async def confirm(self) -> bool:
        return self.leads

    @contextmanager
    def followed_by(self, on_change: Callable[[], None]) -> Iterator[None]:
        """Call this after the first try, and whenever the lead is won or lost."""
        self._listeners[on_change] = None
        try:
            yield
        finally:
            del self._listeners[on_change]

    async def run(self) -> None:
        """Contend until cancelled, and then hand the Lease on at once."""
        led, failures = False, 0
        try:
            while True:
                first, lapsed = not self.contested, not self.leads
                try:
                    pause = _RENEW_EVERY if await self.lock.try_to_hold() else _TRY_EVERY
                    self.contested, self.refusal, failures = True, None, 0
                except ApiError as error:
                    pause = self._after(error, failures := failures + 1)
                if self.leads and lapsed:
                    log.info("leading, by Lease %s", self.lock.title)
                if first or led != self.leads or (self.leads and lapsed):
                    self._announce()
                led = self.leads
                await asyncio.sleep(pause)
        finally:
            await self.lock.release()

    def _after(self, error: ApiError, failures: int) -> float:
        if error.can_clear or error.code == 409:
            self.contested |= error.code == 409
            return error.retry_after + _TRY_EVERY / 2
        if error.code == 403 and not self.contested and "being terminated" not in str(error):
            self.refusal = error
        elif failures == 1:
            log.warning("cannot use Lease %s, and will keep trying: %s", self.lock.title, error)
        self.contested = True
        return pause_after(error, failures)

    def _announce(self) -> None:
        for on_change in list(self._listeners):
            on_change()


class Deputy(Leader):
    """The cluster's leader, at work in one namespace.

    It takes the namespace's Lease only to write, and lets it lapse, so an idle namespace costs no
    call. If another server holds that Lease, it stands back until that server has gone.
    """

    def __init__(self, client: Client, cluster: Leader, namespace: str, name: str) -> None:
        kin = f" for {cluster.lock.title}"  # only one of them leads at a time
        super().__init__(LeaseLock(client, namespace, name, new_identity() + kin, kin))
        self._cluster = cluster
        self._standing_back = Flag()
        self._taking = asyncio.Lock()

    @property
    def leads(self) -> bool:
        return self._cluster.leads and not self._standing_back.is_set()

    @property
    def address(self) -> str:
        return self._cluster.address

    async def confirm(self) -> bool:
        if self.leads and self.lock.seconds_left < TRUSTED / 2:
            async with self._taking:
                if self.leads and self.lock.seconds_left < TRUSTED / 2:
                    await self._take()
        return self.leads and self.lock.seconds_left > 0

    async def run(self) -> None:
        with self._cluster.followed_by(self._follow):
            self._follow()
            try:
                while True:
                    await self._standing_back.wait()
                    await asyncio.sleep(_LOOK_EVERY)
                    await self._look_again()
            finally:
                await self.lock.release()

    def _follow(self) -> None:
        self.contested = self._cluster.contested
        self._announce()

    async def _take(self) -> None:
        before = self.lock.takeovers
        try:
            taken = await self.lock.try_to_hold()
        except ApiError as error:
            if error.code not in (404, 409):  # or else it has changed since our last write
                raise
            taken = await self.lock.try_to_hold()
        if not taken:
            log.info("standing back, as another server holds Lease %s", self.lock.title)
            self._standing_back.set()
        if not taken or 0 < before < self.lock.takeovers:  # another may have acted in between
            self._announce()

    async def _look_again(self) -> None:
        try:
            if self._cluster.leads and not await self.lock.try_to_hold():
                return
        except ApiError:
            return
        self._standing_back.clear()
        self._announce()
