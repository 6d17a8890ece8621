"""The Gate's HTTPS server. Whatever goes wrong in here, the pod is let through."""

import asyncio
import contextlib
import logging
import socket
import ssl

import aiohttp
import msgspec
from aiohttp import web

from bide.admission.certificate import Certificate, shared_certificate
from bide.admission.gate import Desk
from bide.admission.leaders import Leaders
from bide.admission.registration import ADMIT_PATH, LOOPBACK, PROBE_PATH, Registration
from bide.capacity.charge import ChargedPod, charge_of
from bide.control.ratelimit import Cap
from bide.control.server import Server
from bide.errors import BideError
from bide.kube import ApiError
from bide.kube.backoff import pause_after
from bide.telemetry.meter import FAILED_OPEN
from bide.verdicts.objects import Fields, Pod, Status

log = logging.getLogger(__name__)

DEFAULT_PORT = 8443

# A replica that does not order passes the question on to this path, where it goes no further.
_ORDER_PATH = "/order"
_FORWARD_TIMEOUT = aiohttp.ClientTimeout(total=1)
_CHECK_EVERY = 15.0
_PROBE_FOR = 10.0
_LARGEST_REVIEW = 8 * 2**20


class GateError(BideError):
    """The Gate cannot start."""


class _Question(Fields, frozen=True):
    uid: str
    namespace: str = ""
    dry_run: bool = False
    object: msgspec.Raw = msgspec.Raw(b"{}")


class _Review(Fields, frozen=True):
    request: _Question


class Gate:
    """Listens as soon as it is made. `ready` is set once the API server has been told of it.

    With a `service`, given as `NAME` or `NAMESPACE/NAME`, it is one replica behind that Service,
    and `address` is its pod's. Without, it is for an API server on the same machine.
    """

    def __init__(
        self,
        server: Server,
        service: str | None = None,
        address: str | None = None,
        port: int | None = None,
    ) -> None:
        self.ready = asyncio.Event()
        self._server, self._service = server, None
        if service:
            namespace, _, name = service.rpartition("/")
            self._service = (namespace or server.client.namespace, name)
            address, port = address or socket.gethostname(), port or DEFAULT_PORT
        self._host = f"{self._service[1]}.{self._service[0]}.svc" if self._service else LOOPBACK
        self._socket = _listen(address or LOOPBACK, port or 0)
        address, port = self._socket.getsockname()[:2]
        server.gate_address = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
        self._registration = Registration(server.client, server.namespaces, port, self._service)
        self._desks = {name: Desk(server, name) for name in server.namespaces}
        self._leaders = {name: Leaders(server, name) for name in self._desks if not server.observe}
        self._certificate: Certificate | None = None
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._reached = asyncio.Event()
        self._complaints = Cap(6)
        for name, desk in self._desks.items():
            desk.meter.follow(self.ready, desk.quotas.informers, self._leaders.get(name))

    async def run(self) -> None:
        application = web.Application(client_max_size=_LARGEST_REVIEW)
        for path in (ADMIT_PATH, _ORDER_PATH, PROBE_PATH):
            application.router.add_post(path, self._review)
        application.router.add_get("/healthz", self._health)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            async with aiohttp.ClientSession() as self._peers, asyncio.TaskGroup() as tasks:
                for desk in self._desks.values():
                    tasks.create_task(desk.quotas.run())
                    tasks.create_task(desk.roll.run())
                for leaders in self._leaders.values():
                    tasks.create_task(leaders.run())
                await self._start(runner)
                self.ready.set()
                while True:
                    await asyncio.sleep(_CHECK_EVERY)
                    for desk in self._desks.values():
                        desk.forget_stale()
                    try:
                        await self._register()
                    except ApiError as error:
                        self._complain(f"the Gate cannot check its registration: {error}")
        finally:
            if self._certificate and not self._service:
                with contextlib.suppress(ApiError, TimeoutError):
                    await asyncio.wait_for(self._registration.remove(), 3)
            await runner.cleanup()
            self._socket.close()

    async def _start(self, runner: web.AppRunner) -> None:
        for desk in self._desks.values():
            for informer in desk.quotas.informers:
                await informer.current.wait()
        for leaders in self._leaders.values():
            await leaders.settled()
        await web.SockSite(runner, self._socket, ssl_context=self._tls).start()
        failures = 0
        while True:
            try:
                if not self._service:
                    await self._registration.remove_abandoned()
                await self._register()
                break
            except ApiError as error:
                if not error.can_clear:
                    raise GateError(f"the Gate cannot register itself: {error}") from error
                failures += 1
                await asyncio.sleep(pause_after(error, failures))
        if not self._service:  # a Service sends nothing to a replica that is not yet ready
            await self._await_first_call()
        log.info(
            "the Gate listens on %s, as %s", self._server.gate_address, self._registration.name
        )

    async def _register(self) -> None:
        if self._service:
            namespace, name = self._service
            client = self._server.client
            certificate = await shared_certificate(client, namespace, f"{name}-tls", self._host)
        else:
            certificate = self._certificate or Certificate.issue(self._host)
        if certificate != self._certificate:
            certificate.load_into(self._tls)
            self._trust.load_verify_locations(cadata=certificate.pem.decode())
            self._trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            self._certificate = certificate
        await self._registration.ensure(certificate.pem)

    async def _await_first_call(self) -> None:
        try:
            async with asyncio.timeout(_PROBE_FOR):
                while not self._reached.is_set():
                    await self._registration.probe()
                    await asyncio.sleep(0.05)
        except TimeoutError:
            log.warning(
                "the API server does not reach the Gate on %s, so no pod is put in order. Unless "
                "it runs on this machine, run the Gate in the cluster, with --gate-service.",
                self._server.gate_address,
            )

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response(status=200 if self.ready.is_set() else 503)

    async def _review(self, request: web.Request) -> web.Response:
        body = await request.read()
        try:
            question = msgspec.json.decode(body, type=_Review).request
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from None
        self._reached.set()
        answer: Status | bytes | None = None
        if not question.dry_run and question.namespace in self._desks:
            try:
                answer = await self._answer(question, body if request.path == ADMIT_PATH else None)
            except Exception as error:  # a plugin's, the leader's or the API server's
                self._desks[question.namespace].meter.problems[FAILED_OPEN] += 1
                self._complain(f"the Gate lets a pod through, as it met {error!r}")
        if not isinstance(answer, bytes):
            response = {"uid": question.uid, "allowed": answer is None, "status": answer}
            review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
            answer = msgspec.json.encode({**review, "response": response})
        return web.Response(body=answer, content_type="application/json")

    async def _answer(self, question: _Question, forward: bytes | None) -> Status | bytes | None:
        """A refusal, the leader's whole reply, or None to let the pod through."""
        desk, pod = self._desks[question.namespace], msgspec.json.decode(question.object, type=Pod)
        if (claimant := desk.claimant(pod)) is None:
            return None
        charge = charge_of(msgspec.json.decode(question.object, type=ChargedPod).spec)
        orderer = None if self._server.observe else self._leaders[question.namespace].orderer()
        if orderer and orderer != self._server.gate_address:
            if not self._service:
                return (
                    None  # on loopback the leader has a registration of its own, and is asked too
                )
            try:
                if forward:
                    return await self._ask_leader(orderer, forward)
            except (aiohttp.ClientError, TimeoutError) as error:
                self._complain(
                    f"the Gate at {orderer} does not answer, so this one does: {error!r}"
                )
        # With no leader our own order must do. Letting the pod through would lose its place, and
        # an engine may fail a task on the words in which the server refuses it.
        return await desk.answer(pod, claimant, charge)

    async def _ask_leader(self, orderer: str, forward: bytes) -> bytes:
        async with self._peers.post(
            f"https://{orderer}{_ORDER_PATH}",
            data=forward,
            ssl=self._trust,
            server_hostname=self._host,
            timeout=_FORWARD_TIMEOUT,
            raise_for_status=True,
        ) as reply:
            return await reply.read()

    def _complain(self, text: str) -> None:
        if self._complaints.take(asyncio.get_running_loop().time()):
            log.warning("%s", text)


def _listen(address: str, port: int) -> socket.socket:
    try:
        family, _, _, _, where = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(where, family=family)
    except (OSError, UnicodeError) as error:
        raise GateError(f"the Gate cannot listen on {address}:{port}: {error}") from error
