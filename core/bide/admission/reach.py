"""Whether the API server reaches bide's webhooks. They fail open, so nothing else would tell."""

import asyncio
import logging
from collections.abc import Sequence

from bide.admission.registration import Registration
from bide.admission.routes import GATE, MUTATOR
from bide.control.leader import UNREACHED_ANNOTATION
from bide.control.server import Server

log = logging.getLogger(__name__)

_LOSSES = {GATE: "no pod is put in order", MUTATOR: "no new workflow or pod is protected"}
_ON_LOOPBACK = "Unless it runs on this machine, run bide in the cluster, with --webhook-service."
_BEHIND_A_SERVICE = (
    "Check that no firewall or NetworkPolicy keeps it from that port, or choose another with "
    "--webhook-port."
)
# A new registration, or a Service's new endpoint, takes the API server a moment to learn of.
_PATIENCE = 10.0


class Reach:
    """The prober of one server's webhooks. It tells the log, the metrics and `bide why`."""

    def __init__(self, server: Server, *, has_service: bool) -> None:
        self._server, self._known = server, server.meters.reached
        self._advice = _BEHIND_A_SERVICE if has_service else _ON_LOOPBACK
        self._pause = 1.0 if has_service else 0.05

    async def check(self, registrations: Sequence[Registration]) -> None:
        await asyncio.gather(*map(self._check, registrations))
        unreached = sorted(part for part, is_reached in self._known.items() if not is_reached)
        self._server.lease_notes[UNREACHED_ANNOTATION] = " ".join(unreached)

    async def _check(self, registration: Registration) -> None:
        part, clock = registration.part, self._server.client.clock
        was = self._known.get(part)
        give_up_at = clock.monotonic() + (0 if was is False else _PATIENCE)
        while not (is_reached := await registration.probe()) and clock.monotonic() < give_up_at:
            await asyncio.sleep(self._pause)
        if is_reached is None or is_reached == was:
            return
        self._known[part] = is_reached
        where = f"the {part.title()} on {self._server.gate_address}"
        if is_reached:
            log.info("the API server reaches %s", where)
        else:
            text = "the API server does not reach %s, so %s. %s"
            log.warning(text, where, _LOSSES[part], self._advice)
