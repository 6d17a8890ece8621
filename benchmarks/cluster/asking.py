"""The API server's side of the Gate: AdmissionReviews of a recorded pod, on one connection."""

import base64
import http.client
import json
import ssl
from urllib.parse import urlsplit

from benchmarks.watcher.replay import STATES, pod
from tests.lab.api import Api


class Asker:
    """An asker for the pods of one namespace, of which each step has `each`."""

    def __init__(self, api: Api, namespace: str, each: int) -> None:
        [registration] = api.list("validatingwebhookconfigurations")
        target = registration["webhooks"][0]["clientConfig"]
        tls = ssl.create_default_context(cadata=base64.b64decode(target["caBundle"]).decode())
        self._connection = http.client.HTTPSConnection(urlsplit(target["url"]).netloc, context=tls)
        manifest = json.loads(STATES[0])
        manifest["metadata"]["namespace"] = namespace
        manifest["metadata"]["annotations"]["workflows.argoproj.io/node-name"] = "@NODE@"
        for container in manifest["spec"]["initContainers"] + manifest["spec"]["containers"]:
            container["resources"] = {"requests": {"cpu": "1"}}
        request = {"uid": "@UID@", "namespace": namespace, "object": manifest}
        self._review, self._each = json.dumps({"request": request}, separators=(",", ":")), each

    def ask(self, number: int, path: str = "/admit") -> bool:
        """Whether the pod is allowed."""
        node = f"run.step-{number // self._each}({number}:x)"
        self._connection.request(
            "POST", path, pod(self._review, number, "").replace("@NODE@", node)
        )
        return json.loads(self._connection.getresponse().read())["response"]["allowed"]
