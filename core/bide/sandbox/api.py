"""Blocking calls to a sandbox's own API server, for code that has no event loop of its own."""

import json
import ssl
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit


class BlockingApi:
    """A blocking client. It reads the credentials once, so users may edit the kubeconfig."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "kubeconfig").read_bytes())
        self._host = urlsplit(config["clusters"][0]["cluster"]["server"]).netloc
        self._token = config["users"][0]["user"]["token"]
        self._tls = ssl.create_default_context(cafile=folder / "tls.crt")

    def call(self, method: str, path: str, body: object = None) -> tuple[int, bytes]:
        """The reply's code and body. With no reply, 0 and the cause."""
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        try:
            with closing(HTTPSConnection(self._host, timeout=30, context=self._tls)) as connection:
                connection.request(method, path, json.dumps(body) if body else None, headers)
                reply = connection.getresponse()
                return reply.status, reply.read()
        except (OSError, HTTPException) as error:
            return 0, f"no reply from the API server: {error}".encode()
