"""The Gate's routes: each new pod goes to its namespace's Gate, on the replica that orders."""

import asyncio
from functools import partial

import aiohttp
import msgspec

from bide.admission.gate import Gate
from bide.admission.routes import GATE, AdmissionRequest, Route
from bide.admission.server import AdmissionServer
from bide.control.server import Server
from bide.kube.decoding import decode
from bide.verdicts.objects import Pod, Status

# A replica that does not order passes the question on to this path, where it goes no further.
_ORDER_PATH = "/order"

_read_pod = msgspec.json.Decoder(Pod).decode


class Gates:
    """The Gates of all served namespaces. `ready` is set once each has read its quotas."""

    def __init__(self, server: Server, admission: AdmissionServer) -> None:
        self.ready = asyncio.Event()
        self.routes = [
            Route(GATE, "/admit", partial(self._review, may_pass_on=True), ("", "pods")),
            Route(GATE, _ORDER_PATH, partial(self._review, may_pass_on=False)),
        ]
        self._server, self._admission = server, admission

    async def run(self) -> None:
        await self._server.served.run_in_each(GATE, lambda each: each.shared(Gate), self.ready)

    async def _review(self, request: AdmissionRequest, *, may_pass_on: bool) -> Status | None:
        gate = self._server.served[request.namespace].shared(Gate)
        if not gate.knows_a_quota:
            return None
        pod = decode(_read_pod, request.object)
        if (claimant := gate.claimant(pod)) is None:
            return None
        if (orderer := gate.orderer()) and orderer != self._server.gate_address:
            if not self._admission.service:
                return None  # on loopback the leader has a registration too, and is asked itself
            try:
                if may_pass_on:
                    return await self._admission.ask_replica(orderer, _ORDER_PATH, request)
            except (aiohttp.ClientError, TimeoutError) as error:
                text = f"the Gate at {orderer} does not answer, so this one does: {error!r}"
                self._admission.complain(text)
        # With no leader our own order must do. Letting the pod through would lose its place, and
        # an engine may fail a task on the words in which the server refuses it.
        return await gate.answer(pod, claimant)
