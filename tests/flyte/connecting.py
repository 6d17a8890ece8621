"""The connector in a lab, behind the very configuration that the manual gives."""

import contextlib
import re
from functools import reduce
from pathlib import Path

import yaml

from tests.lab.flyte_backend import merged
from tests.lab.servers import Listener, http, relay
from tests.serving import BIDE

MANUAL = Path(__file__).parents[2] / "docs" / "flyte.md"
WORKFLOWS = Path(__file__).with_name("workflows")
PORT = 8000


def manual_blocks():
    blocks = re.findall(r"^```yaml\n(.*?)^```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)
    return [yaml.safe_load(block) for block in blocks]


def documented_backend(port=PORT):
    """Every block of backend settings in the manual. Only the endpoint is ours."""
    config = reduce(merged, [block for block in manual_blocks() if "plugins" in block])
    config["plugins"]["connector-service"]["connectors"]["bide"]["endpoint"] = f"127.0.0.1:{port}"
    return config


class Connector:
    """`bide serve --connector` inside a lab. Entering starts it."""

    def __init__(self, lab, *namespaces, port=PORT, flags=()):
        self._lab, self.port = lab, port
        self.argv = [*BIDE, "serve", "-n", ",".join(namespaces), f"--connector={port}", *flags]
        self.env = {}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        log = self.daemon.log.read_text()
        self.daemon.log.unlink()
        print(log[-10_000:])
        assert "\nTraceback" not in log

    def start(self):
        self.daemon = self._lab.daemon(f"connector-{self.port}", self.argv, env=self.env)
        self.daemon.wait_until(lambda: self._lab.is_listening(self.port))

    def kill(self):
        self.daemon.stop()


class Gate:
    """An address that answers a lab's pods with an error until it is opened."""

    def __init__(self, lab):
        self._status = 503
        listener = Listener(lab.socket, lab.host, http(lambda _: (self._status, {})))
        self.url, self.close = f"http://{lab.host}:{listener.port}", listener.close

    def open(self):
        self._status = 200


@contextlib.contextmanager
def service(lab, *ports):
    """As a Service would, join each connection to a replica that listens. Yields its port."""

    def connect():
        for port in ports[:-1]:
            with contextlib.suppress(OSError):
                return lab.connect(port)
        return lab.connect(ports[-1])

    with contextlib.closing(Listener(lab.socket, "127.0.0.1", relay(connect))) as listener:
        yield listener.port


def records(api, namespace):
    return api.list("configmaps", namespace, labels="bide/record=attempt")
