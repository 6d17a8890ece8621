"""The Gate's routes: each new pod goes to its namespace's Gate, on the replica that orders."""

import asyncio
from functools import partial
from typing import Any

import aiohttp
import msgspec

from bide.admission.gate import Gate
from bide.admission.held import AS_STAND_IN
from bide.admission.routes import (
    GATE,
    HELD_TIMEOUT_SECONDS,
    TIMEOUT_SECONDS,
    AdmissionRequest,
    Route,
)
from bide.admission.server import AdmissionServer
from bide.control.server import Server
from bide.kube.decoding import decode
from bide.verdicts.objects import Pod, Status
from bide.verdicts.stand_in import STAND_IN, make_stand_in

# A replica that does not order passes the question on to these paths, where it goes no further.
_ORDER_PATH, _HOLD_PATH = "/order", "/hold"
# How long that replica gets to answer, on each path.
_PATIENCE = {_ORDER_PATH: TIMEOUT_SECONDS / 2, _HOLD_PATH: HELD_TIMEOUT_SECONDS / 2}

_read_pod = msgspec.json.Decoder(Pod).decode


class Gates:
    """The Gates of all served namespaces. `ready` is set once each has read its quotas."""

    def __init__(self, server: Server, admission: AdmissionServer) -> None:
        self.ready = asyncio.Event()
        self.routes = [
            Route(GATE, "/admit", partial(self._review, _ORDER_PATH, True), ("", "pods")),
            *(Route(GATE, x, partial(self._review, x, False)) for x in (_ORDER_PATH, _HOLD_PATH)),
        ]
        self._server, self._admission = server, admission

    async def run(self) -> None:
        await self._server.served.run_in_each(GATE, lambda each: each.shared(Gate), self.ready)

    async def hold(self, request: AdmissionRequest, pod: dict[str, Any]) -> Status | bool:
        """For the Mutator: a refusal, or whether this new pod has been turned into a stand-in.

        It is the pod as the Mutator has changed it.
        """
        annotations = pod["metadata"].get("annotations", {})
        record = annotations.pop(STAND_IN, "")
        if {"name": STAND_IN} not in pod["spec"].get("schedulingGates", ()):
            if request.dry_run:
                return False
            request = msgspec.structs.replace(request, object=msgspec.Raw(msgspec.json.encode(pod)))
            answer = await self._review(_HOLD_PATH, True, request)
            # An engine asks again at once, so this answer is put off for another long poll.
            if answer and answer.code == 409:
                answer = await self._review(_HOLD_PATH, True, request)
            if not answer or answer.code != AS_STAND_IN:
                return answer or False
            record = answer.message
        make_stand_in(pod, record, self._server.home)
        return True

    async def _review(
        self, path: str, may_pass_on: bool, request: AdmissionRequest
    ) -> Status | None:
        gate = self._server.served[request.namespace].shared(Gate)
        if not gate.knows_a_quota:
            return None
        pod = decode(_read_pod, request.object)
        claimant = gate.claimant(pod)
        # A pod that is held has had its answer from the Mutator, and any other gets none there.
        if claimant is None or bool(claimant.holding) != (path == _HOLD_PATH):
            return None
        if (orderer := gate.orderer()) and orderer != self._server.gate_address:
            if not self._admission.service:
                return None  # on loopback the leader has a registration too, and is asked itself
            try:
                if may_pass_on:
                    patience = _PATIENCE[path]
                    return await self._admission.ask_replica(orderer, path, request, patience)
            except (aiohttp.ClientError, TimeoutError) as error:
                text = f"the Gate at {orderer} does not answer, so this one does: {error!r}"
                self._admission.complain(text)
        # With no leader our own order must do. Letting the pod through would lose its place, and
        # an engine may fail a task on the words in which the server refuses it.
        return await gate.answer(pod, claimant)
