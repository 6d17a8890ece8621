"""Small servers that run as threads of the test process, on sockets in or out of the lab."""

import collections
import contextlib
import math
import shlex
import socket
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from tests.lab.images import REGISTRY, Registry
from tests.lab.keeper import HOST

_S3_ERRORS = {
    500: ("InternalError", "We encountered an internal error. Please try again."),
    503: ("SlowDown", "Please reduce your request rate."),
}


def _background(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


class Listener:
    """Accepts connections on one port, and hands each to `handle` on a thread of its own."""

    def __init__(
        self,
        make_socket: Callable[[], socket.socket],
        host: str,
        handle: Callable[[socket.socket], object],
    ) -> None:
        self._handle = handle
        self._socket = make_socket()
        # The kernel keeps a port through `pause` only if it was asked for by number.
        with make_socket() as finder:
            for each in (finder, self._socket):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            finder.bind((host, 0))
            self._socket.bind(finder.getsockname())
        self.port: int = self._socket.getsockname()[1]
        self.resume()

    def pause(self) -> None:
        """Refuse connections, but keep the port."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def resume(self) -> None:
        self._socket.listen(1024)
        _background(self._accept)

    def close(self) -> None:
        self.pause()
        self._socket.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                _background(self._serve, self._socket.accept()[0])

    def _serve(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            self._handle(connection)


def relay(
    connect: Callable[[], socket.socket], edit: Callable[[bytes], bytes] = bytes
) -> Callable[[socket.socket], None]:
    """A handler that joins each connection to a new one. `edit` changes what is sent there."""

    def copy(source: socket.socket, sink: socket.socket, edit: Callable = bytes) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                sink.sendall(edit(data))
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def handle(near: socket.socket) -> None:
        with connect() as far:
            _background(copy, near, far, edit)
            copy(far, near)

    return handle


def http(
    answer: Callable[[str], tuple[int, dict[str, str]]],
    body_for: Callable[[int], bytes] = lambda status: b"",
) -> Callable[[socket.socket], object]:
    """A handler that replies with the status and headers that `answer` gives for the path."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            while self.headers.get("Transfer-Encoding") == "chunked":
                size = int(self.rfile.readline(), 16)
                self.rfile.read(size + len(b"\r\n"))
                if not size:
                    break
            status, headers = answer(self.path)
            body = body_for(status)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(body))}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_PUT = do_GET

        def log_message(self, *_: object) -> None:
            pass

    return lambda connection: Handler(connection, connection.getpeername(), None)


Listen = Callable[[str, Callable[[socket.socket], object]], Listener]


class ThrottledRegistry:
    """A front for the lab's registry that refuses every request while it is closed."""

    def __init__(self, listen: Listen, registry: Registry, seconds: float, status: int) -> None:
        self.status = status
        self.refused = 0
        self._registry = registry
        self.close(seconds)
        self.address = f"localhost:{listen('127.0.0.1', http(self._answer)).port}"

    def image(self, source: str | None = None) -> str:
        """A new name, behind this front, for a lab image (by default busybox)."""
        return self._registry.uncached(source).replace(REGISTRY, self.address, 1)

    def open(self) -> None:
        self.close(0)

    def close(self, seconds: float = math.inf) -> None:
        """Refuse from now on, for that long or until `open`."""
        self._opens = time.monotonic() + seconds

    def _answer(self, path: str) -> tuple[int, dict[str, str]]:
        if time.monotonic() < self._opens:
            self.refused += 1
            return self.status, {}
        return 307, {"Location": f"http://{REGISTRY}{path}"}


class FailingStore:
    """An artifact store that fails every request in S3's words, until it is opened.

    Then it answers each with an empty file.
    """

    def __init__(self, listen: Callable[..., Listener], status: int) -> None:
        self.refused, self._status = 0, status
        self.address = f"{HOST}:{listen(http(self._answer, _s3_error)).port}"

    def open(self) -> None:
        self._status = 200

    def _answer(self, path: str) -> tuple[int, dict[str, str]]:
        self.refused += self._status != 200
        return self._status, {}


def _s3_error(status: int) -> bytes:
    if status not in _S3_ERRORS:
        return b""
    return "<Error><Code>{}</Code><Message>{}</Message></Error>".format(
        *_S3_ERRORS[status]
    ).encode()


class Counter:
    """Counts GET requests for `url/KEY`, by which a pod records that its body ran."""

    def __init__(self, listen: Listen) -> None:
        self.hits: list[str] = []  # Keys, in order of arrival.
        self.url = f"http://{HOST}:{listen(HOST, http(self._answer)).port}"

    @property
    def counts(self) -> collections.Counter[str]:
        return collections.Counter(self.hits[:])

    def command(self, key: str) -> str:
        """A busybox shell command that records `key`, which may hold an engine's placeholders."""
        return shlex.join(["wget", "-q", "-O", "/dev/null", f"{self.url}/{key}"])

    def _answer(self, path: str) -> tuple[int, dict[str, str]]:
        self.hits.append(unquote(path.removeprefix("/")))
        return 200, {}
