"""A small synchronous client for the API server, in plain JSON and independent of bide's own."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter

Json = dict[str, Any]


def direct_session() -> requests.Session:
    """A session that ignores the proxies and credentials of the environment."""
    session = requests.Session()
    session.trust_env = False
    for scheme in ("http://", "https://"):  # Many threads may share it.
        session.mount(scheme, HTTPAdapter(pool_maxsize=256))
    return session


class ApiError(OSError):
    """A refused call. `status` is the server's Status object."""

    def __init__(self, response: requests.Response) -> None:
        request = response.request
        super().__init__(f"{request.method} {request.path_url}: {response.text}")
        self.code = response.status_code
        is_json = "json" in response.headers.get("Content-Type", "")
        self.status: Json = response.json() if is_json else {}


class Api:
    """Resources are named by plural or kind (`pods`, `Workflow`), and found by discovery."""

    def __init__(self, url: str, token: str, authority: Path) -> None:
        self.url = url
        self._session = direct_session()
        self._session.verify = str(authority)
        self._session.headers["Authorization"] = f"Bearer {token}"
        self._resources: dict[str, tuple[str, str]] = {}

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        response = self._session.request(method, self.url + path, timeout=90, **options)
        if not response.ok:
            raise ApiError(response)
        return response

    def create(self, body: Json, namespace: str | None = None) -> Json:
        namespace = namespace or body["metadata"].get("namespace")
        return self.request("POST", self._path(body["kind"], namespace), json=body).json()

    def get(self, resource: str, name: str, namespace: str | None = None) -> Json | None:
        """The object, or None if there is none."""
        try:
            return self.request("GET", self._path(resource, namespace, name)).json()
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    def list(
        self, resource: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> list[Json]:
        query = {"labelSelector": labels, "fieldSelector": fields}
        page = self.request("GET", self._path(resource, namespace), params=query).json()
        kind = {"apiVersion": page["apiVersion"], "kind": page["kind"].removesuffix("List")}
        return [kind | item for item in page["items"]]

    def patch(
        self,
        resource: str,
        name: str,
        namespace: str | None,
        body: Json | list[Json],
        *,
        subresource: str = "",
        strategic: bool = False,
    ) -> Json:
        """Apply a merge patch, or a JSON patch if `body` is a list."""
        style = "json" if isinstance(body, list) else "strategic-merge" if strategic else "merge"
        path = self._path(resource, namespace, name, subresource)
        headers = {"Content-Type": f"application/{style}-patch+json"}
        return self.request("PATCH", path, json=body, headers=headers).json()

    def delete(
        self, resource: str, name: str, namespace: str | None = None, *, grace: int | None = None
    ) -> Json:
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        return self.request("DELETE", self._path(resource, namespace, name), json=options).json()

    def evict(self, pod: str, namespace: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.request("POST", self._path("pods", namespace, pod, "eviction"), json=eviction)

    def logs(self, pod: str, namespace: str, container: str | None = None) -> str:
        path = self._path("pods", namespace, pod, "log")
        return self.request("GET", path, params={"container": container}).content.decode()

    def events(self, namespace: str, name: str | None = None) -> list[Json]:
        return self.list("events", namespace, fields=f"involvedObject.name={name}" if name else "")

    def serves(self, resource: str) -> bool:
        if resource not in self._resources:
            self._discover()
        return resource in self._resources

    def _path(self, resource: str, namespace: str | None, *rest: str) -> str:
        if not self.serves(resource):
            raise LookupError(f"the API server has no resource or kind called {resource!r}")
        root, plural = self._resources[resource]
        scope = f"namespaces/{namespace}" if namespace else ""
        return "/".join(filter(None, [root, scope, plural, *rest]))

    def _discover(self) -> None:
        groups = self.request("GET", "/apis").json()["groups"]
        roots = [f"/apis/{group['preferredVersion']['groupVersion']}" for group in groups]
        for root in ["/api/v1", *roots]:
            try:
                entries = self.request("GET", root).json()["resources"]
            except ApiError as error:
                if error.code != 404:  # a new group is listed a moment before it is served
                    raise
                continue
            for entry in entries:
                if "/" not in entry["name"]:
                    for alias in (entry["name"], entry["kind"]):
                        self._resources.setdefault(alias, (root, entry["name"]))
