"""The admission server: HTTPS, a certificate and a registration, for any number of routes.

Whatever goes wrong in here, the object is let through.
"""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import Sequence
from functools import partial

import aiohttp
import msgspec
from aiohttp import web

from bide.admission.certificate import Certificate, shared_certificate
from bide.admission.registration import LOOPBACK, PROBE_PATH, Registration
from bide.admission.routes import AdmissionRequest, Route
from bide.control.ratelimit import RateLimit
from bide.control.server import Server
from bide.errors import BideError
from bide.kube import ApiError
from bide.kube.backoff import persist
from bide.kube.decoding import decode
from bide.telemetry.meter import FAILED_OPEN
from bide.verdicts.objects import UNREADABLE, Fields, Status

log = logging.getLogger(__name__)

DEFAULT_PORT = 8443

_FORWARD_TIMEOUT = aiohttp.ClientTimeout(total=1)
_CHECK_EVERY = 15.0
_PROBE_FOR = 10.0
_LARGEST_REVIEW = 8 * 2**20


class AdmissionError(BideError):
    """The admission server cannot start."""


class _Review(Fields, frozen=True):
    request: AdmissionRequest


class _Response(Fields, frozen=True):
    status: Status | None = None


class _Reply(Fields, frozen=True):
    response: _Response


_read_review = msgspec.json.Decoder(_Review).decode


class AdmissionServer:
    """The server of all webhooks. It takes its port as soon as it is made.

    With a `service`, given as `NAME` or `NAMESPACE/NAME`, it is one replica behind that Service,
    and `address` is its pod's. Without, it is for an API server on the same machine. `ready` is set
    once the API server has been told of it.
    """

    def __init__(
        self,
        server: Server,
        service: str | None = None,
        address: str | None = None,
        port: int | None = None,
    ) -> None:
        self.ready = server.meters.starting["admission"] = asyncio.Event()
        self._server, self.service = server, None
        if service:
            namespace, _, name = service.rpartition("/")
            self.service = (namespace or server.client.namespace, name)
            address, port = address or socket.gethostname(), port or DEFAULT_PORT
        self._host = f"{self.service[1]}.{self.service[0]}.svc" if self.service else LOOPBACK
        self._socket = _listen(address or LOOPBACK, port or 0)
        address, port = self._socket.getsockname()[:2]
        server.gate_address = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
        self._registration = Registration(server, port, self.service)
        self._certificate: Certificate | None = None
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._reached = asyncio.Event()
        self._complaints = RateLimit(6)

    async def run(self, routes: Sequence[Route], once: asyncio.Event) -> None:
        """Serve these routes from when `once` is set, until cancelled."""
        application = web.Application(client_max_size=_LARGEST_REVIEW)
        for route in routes:
            application.router.add_post(route.path, partial(self._review, route))
        application.router.add_post(PROBE_PATH, partial(self._review, None))
        application.router.add_get("/healthz", self._health)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            async with aiohttp.ClientSession() as self._peers:
                await once.wait()
                await web.SockSite(runner, self._socket, ssl_context=self._tls).start()
                await self._start(routes)
                while True:
                    await self._server.client.clock.sleep(_CHECK_EVERY)
                    try:
                        await self._register(routes)
                    except ApiError as error:
                        self.complain(f"the Gate cannot check its registration: {error}")
        finally:
            if self._certificate and not self.service:
                with contextlib.suppress(ApiError, TimeoutError):
                    await asyncio.wait_for(self._registration.remove(), 3)
            await runner.cleanup()
            self._socket.close()

    async def ask_replica(
        self, address: str, path: str, request: AdmissionRequest
    ) -> Status | None:
        """Pass a request on. Raises `aiohttp.ClientError` or `TimeoutError` if none answers."""
        async with self._peers.post(
            f"https://{address}{path}",
            data=msgspec.json.encode(_Review(request)),
            ssl=self._trust,
            server_hostname=self._host,
            timeout=_FORWARD_TIMEOUT,
            raise_for_status=True,
        ) as reply:
            return msgspec.json.decode(await reply.read(), type=_Reply).response.status

    def complain(self, text: str) -> None:
        """Log a warning, unless there have been many."""
        if self._complaints.take(self._server.client.clock.monotonic()):
            log.warning("%s", text)

    async def _start(self, routes: Sequence[Route]) -> None:
        try:
            if not self.service:
                await persist(self._registration.remove_abandoned)
            await persist(partial(self._register, routes))
        except ApiError as error:
            raise AdmissionError(f"the Gate cannot register itself: {error}") from error
        if not self.service:  # a Service sends nothing to a replica that is not yet ready
            await self._await_first_call()
        address, name = self._server.gate_address, self._registration.name
        log.info("the Gate listens on %s, as %s", address, name)
        self.ready.set()

    async def _register(self, routes: Sequence[Route]) -> None:
        if self.service:
            namespace, name = self.service
            client = self._server.client
            certificate = await shared_certificate(client, namespace, f"{name}-tls", self._host)
        else:
            certificate = self._certificate or Certificate.issue(self._host)
        if certificate != self._certificate:
            certificate.load_into(self._tls)
            self._trust.load_verify_locations(cadata=certificate.pem.decode())
            self._trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            self._certificate = certificate
        await self._registration.ensure(routes, certificate.pem)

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

    async def _review(self, route: Route | None, call: web.Request) -> web.Response:
        try:
            request = decode(_read_review, await call.read()).request
        except UNREADABLE as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from None
        self._reached.set()
        refusal = None
        if route and not request.dry_run and request.namespace in self._server.served:
            meter = self._server.meters.of(route.part, request.namespace)
            try:
                refusal = await route.review(request)
            except Exception as error:  # a tenant's, a plugin's or the API server's
                meter.problems[FAILED_OPEN] += 1
                self.complain(f"the {route.part.title()} lets a pod through, as it met {error!r}")
        response = {"uid": request.uid, "allowed": refusal is None, "status": refusal}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        body = msgspec.json.encode({**review, "response": response})
        return web.Response(body=body, content_type="application/json")


def _listen(address: str, port: int) -> socket.socket:
    try:
        family, _, _, _, where = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(where, family=family)
    except (OSError, UnicodeError) as error:
        raise AdmissionError(f"the Gate cannot listen on {address}:{port}: {error}") from error
