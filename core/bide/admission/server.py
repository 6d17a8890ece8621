"""The admission server: HTTPS, a certificate and a registration, for any number of routes.

Whatever goes wrong in here, the object is let through.
"""

import asyncio
import contextlib
import hmac
import logging
import socket
import ssl
from collections.abc import Sequence
from functools import partial

import aiohttp
import msgspec
from aiohttp import web

from bide.admission.certificate import Certificate, password, shared_certificate
from bide.admission.reach import Reach
from bide.admission.registration import LOOPBACK, PROBE_PATH, REACHED, Registration
from bide.admission.routes import MUTATOR, AdmissionRequest, JsonPatch, Route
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

_CHECK_EVERY = 15.0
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
        self._port = port
        self._registrations: list[Registration] = []
        self._certificate: Certificate | None = None
        self._password = b""
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._reach = Reach(server, has_service=bool(self.service))
        self._complaints = RateLimit(6)

    async def run(self, routes: Sequence[Route], once: asyncio.Event) -> None:
        """Serve these routes from when `once` is set, until cancelled."""
        for part in dict.fromkeys(route.part for route in routes):
            own = [route for route in routes if route.part == part]
            self._registrations.append(Registration(self._server, own, self._port, self.service))
        application = web.Application(client_max_size=_LARGEST_REVIEW)
        for route in routes:
            path = f"{route.path}/{{password}}" if route.part == MUTATOR else route.path
            application.router.add_post(path, partial(self._review, route))
        application.router.add_post(PROBE_PATH, partial(self._review, None))
        application.router.add_get("/healthz", self._health)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            async with aiohttp.ClientSession() as self._peers:
                await once.wait()
                await web.SockSite(runner, self._socket, ssl_context=self._tls).start()
                await self._start()
                while True:
                    await self._server.client.clock.sleep(_CHECK_EVERY)
                    try:
                        await self._register()
                    except ApiError as error:
                        self.complain(f"the webhooks' registration cannot be checked: {error}")
                    await self._reach.check(self._registrations)
        finally:
            for registration in (
                self._registrations if self._certificate and not self.service else ()
            ):
                with contextlib.suppress(ApiError, TimeoutError):
                    await asyncio.wait_for(registration.remove(), 3)
            await runner.cleanup()
            self._socket.close()

    async def ask_replica(
        self, address: str, path: str, request: AdmissionRequest, patience: float = 1.0
    ) -> Status | None:
        """Pass a request on. Raises `aiohttp.ClientError` or `TimeoutError` if none answers."""
        async with self._peers.post(
            f"https://{address}{path}",
            data=msgspec.json.encode(_Review(request)),
            ssl=self._trust,
            server_hostname=self._host,
            timeout=aiohttp.ClientTimeout(total=patience),
            raise_for_status=True,
        ) as reply:
            return msgspec.json.decode(await reply.read(), type=_Reply).response.status

    def complain(self, text: str) -> None:
        """Log a warning, unless there have been many."""
        if self._complaints.take(self._server.client.clock.monotonic()):
            log.warning("%s", text)

    async def _start(self) -> None:
        try:
            for registration in () if self.service else self._registrations:
                await persist(registration.remove_abandoned)
            await persist(self._register)
        except ApiError as error:
            raise AdmissionError(f"the webhooks cannot be registered: {error}") from error
        if not self.service:  # a Service sends nothing to a replica that is not yet ready
            await self._reach.check(self._registrations)
        for each in self._registrations:
            address = self._server.gate_address
            log.info("the %s listens on %s, as %s", each.part.title(), address, each.name)
        self.ready.set()

    async def _register(self) -> None:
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
            self._certificate, self._password = certificate, password(certificate).encode()
        for registration in self._registrations:
            await registration.ensure(certificate)

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response(status=200 if self.ready.is_set() else 503)

    async def _review(self, route: Route | None, call: web.Request) -> web.Response:
        given = call.match_info.get("password")
        if given and not hmac.compare_digest(given.encode(errors="replace"), self._password):
            raise web.HTTPForbidden(text="only the API server may call the Mutator")
        try:
            request = decode(_read_review, await call.read()).request
        except UNREADABLE as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from None
        answer = await self._answer(route, request)
        response: dict[str, object] = {"uid": request.uid, "allowed": True}
        if isinstance(answer, Status):
            response |= {"allowed": False, "status": answer}
        elif answer:  # bytes are written in base64, as the API server wants them
            response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(answer)}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        body = msgspec.json.encode({**review, "response": response})
        return web.Response(body=body, content_type="application/json")

    async def _answer(
        self, route: Route | None, request: AdmissionRequest
    ) -> Status | JsonPatch | None:
        if route is None:
            return REACHED if request.dry_run else None
        takes_no_turn = request.dry_run and route.part != MUTATOR
        if takes_no_turn or request.namespace not in self._server.served:
            return None
        meter = self._server.meters.of(route.part, request.namespace)
        try:
            return await route.review(request)
        except Exception as error:  # a tenant's, a plugin's or the API server's
            meter.problems[FAILED_OPEN] += 1
            what = "an object" if route.part == MUTATOR else "a pod"
            self.complain(f"the {route.part.title()} lets {what} through, as it met {error!r}")
            return None


def _listen(address: str, port: int) -> socket.socket:
    try:
        family, _, _, _, where = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(where, family=family)
    except (OSError, UnicodeError) as error:
        raise AdmissionError(f"the webhooks cannot listen on {address}:{port}: {error}") from error
