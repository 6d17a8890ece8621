"""The credentials by which a client reaches its cluster, and their renewal.

The `kubernetes` package reads the kubeconfig. Exec plugins are run here, as that package hides a
plugin's prompts, and goes on as nobody when the plugin fails.
"""

import asyncio
import json
import logging
import math
import os
import ssl
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import msgspec
from kubernetes import config
from kubernetes.client.configuration import Configuration
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from bide.errors import BideError
from bide.kube.clock import ClusterClock
from bide.verdicts.objects import Fields

log = logging.getLogger(__name__)

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# A token in a file is replaced before it runs out, so the file is read again this often.
_TOKEN_FILE_LIFE = 60.0
_BETWEEN_RELOADS = 5.0
# A plugin may wait for a person to log in. A call waits for it only briefly.
_PLUGIN_PATIENCE, _CALL_PATIENCE = 300.0, 5.0


class CredentialsError(BideError):
    """A kubeconfig, a token file or an exec plugin that gave no usable credentials."""


@dataclass(frozen=True)
class Credentials:
    """Where an API server is, and who we are to it."""

    server: str
    # The kubeconfig's context, or None for the pod's own account. And its default namespace.
    context: str | None
    namespace: str
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    tls: ssl.SSLContext
    tls_server_name: str | None
    proxy: str | None = field(repr=False)
    # The seconds after which they are to be loaded again.
    life: float


class CredentialStore:
    """One client's present credentials. All calls share one reload, and reloads are paced.

    A reload that fails leaves the old credentials in use, and says why in `problem`.
    """

    current: Credentials

    def __init__(self, kubeconfig: str | None, context: str | None, clock: ClusterClock) -> None:
        self._kubeconfig, self._context, self._clock = kubeconfig, context, clock
        self._reloading: asyncio.Task[None] | None = None
        self._stale_at, self._rests_until = math.inf, -math.inf
        self.problem = ""

    async def load(self) -> None:
        self.current = await _load(self._kubeconfig, self._context)
        self._context = self.current.context  # `kubectl config use-context` must not move us
        self._stale_at = self._clock.monotonic() + self.current.life

    async def fresh(self) -> Credentials:
        """The credentials for the next call."""
        if self._clock.monotonic() >= self._stale_at:
            await self.replace(self.current)
        return self.current

    async def replace(self, spent: Credentials) -> None:
        """Load others, unless that has been done already, or was tried a moment ago."""
        if spent is not self.current:
            return
        if not self._reloading and self._clock.monotonic() >= self._rests_until:
            self._reloading = asyncio.create_task(self._reload())
        if self._reloading:
            await asyncio.wait([self._reloading], timeout=_CALL_PATIENCE)

    async def close(self) -> None:
        if self._reloading:
            self._reloading.cancel()
            await asyncio.wait([self._reloading])

    async def _reload(self) -> None:
        try:
            await self.load()
            self.problem = ""
        except CredentialsError as error:
            if not self.problem:
                log.warning("%s; bide will keep trying", error)
            self.problem = str(error)
        finally:
            self._reloading, self._rests_until = None, self._clock.monotonic() + _BETWEEN_RELOADS


class _ExecStatus(Fields, frozen=True):
    """What an exec plugin gives: a token, a certificate, or both."""

    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(Fields, frozen=True):
    """An exec plugin's output."""

    status: _ExecStatus


async def _load(kubeconfig: str | None, context: str | None) -> Credentials:
    source, settings = kubeconfig or "~/.kube/config", Configuration()
    try:
        if not kubeconfig and not context and _POD_NAMESPACE.exists():
            source = "the pod's service account"
            config.load_incluster_config(settings, try_refresh_token=False)
            namespace, settings.proxy = _POD_NAMESPACE.read_text().strip(), None
            return _assemble(settings, None, namespace, {"tokenFile": True}, None)
        if not any(Path(file).expanduser().exists() for file in source.split(os.pathsep)):
            raise FileNotFoundError("there is no such file. Set KUBECONFIG, or --kubeconfig.")
        merged = KubeConfigMerger(source).config
        loader = KubeConfigLoader(merged, context, config_base_path=None)
        name, chosen = loader.current_context["name"], loader.current_context["context"]
        entry = merged["users"].get_with_name(chosen.get("user"), safe=True)
        user = (entry and entry.safe_get("user")) or {}
        plugin = user.pop("exec", None)
        await asyncio.to_thread(loader.load_and_set, settings)  # it may renew a token
        # Older versions of the package do not read this.
        cluster = merged["clusters"].get_with_name(chosen["cluster"])["cluster"]
        settings.proxy = cluster.safe_get("proxy-url")
        given = await _run_plugin(plugin) if plugin else None
        return _assemble(settings, name, chosen.get("namespace", "default"), user, given)
    except Exception as error:  # the package raises whatever a malformed file leads it to
        raise CredentialsError(f"cannot load credentials from {source}: {error}") from error


def _assemble(
    settings: Any,
    context: str | None,
    namespace: str,
    user: Mapping[str, Any],
    given: _ExecStatus | None,
) -> Credentials:
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Python 3.13 is strict, and so refuses the authorities of older clusters, which lack key
    # identifiers. The chain and the host's name are checked all the same.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not settings.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if given and given.client_certificate_data:
        from bide.certificate import Certificate  # slow to import, and seldom needed

        pem, key = given.client_certificate_data.encode(), given.client_key_data.encode()
        Certificate(pem, key).load_into(tls)
    elif settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file)

    # The key's name differs between versions of the package.
    authorization, life = next(iter(settings.api_key.values()), "").strip(), math.inf
    if given:
        authorization = given.token and f"Bearer {given.token.strip()}"
        if given.expiration_timestamp:
            life = given.expiration_timestamp.timestamp() - time.time()
    elif user.get("tokenFile"):
        life = _TOKEN_FILE_LIFE
        if " " not in authorization:
            raise ValueError("the token file is empty")
    headers = [("Authorization", authorization)] if authorization else []
    headers += _impersonation(user)
    if not all(value.isprintable() for _, value in headers):
        raise ValueError("the token or the user's name has a line break or a control character")
    server = settings.host.rstrip("/")
    proxy = _checked_proxy(settings.proxy or _proxy_from_environment(server))
    return Credentials(
        server, context, namespace, tuple(headers), tls, settings.tls_server_name, proxy, life
    )


async def _run_plugin(plugin: Mapping[str, Any]) -> _ExecStatus:
    """Run an exec plugin. It has our standard error, on which it may ask a person to log in."""
    if not (plugin.get("command") and plugin.get("apiVersion")):
        raise ValueError("the user's exec needs a command and an apiVersion")
    title = f"the exec plugin {plugin['command']}"
    interactive = plugin.get("interactiveMode") != "Never" and bool(sys.stdin and os.isatty(0))
    request = {
        "apiVersion": plugin["apiVersion"],
        "kind": "ExecCredential",
        "spec": {"interactive": interactive},
    }
    added = {each["name"]: each["value"] for each in plugin.get("env") or ()}
    process = await asyncio.create_subprocess_exec(
        plugin["command"],
        *(plugin.get("args") or ()),
        env=os.environ | added | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
        stdin=None if interactive else asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(), _PLUGIN_PATIENCE)
    except TimeoutError:
        raise ValueError(f"{title} gave no answer in {_PLUGIN_PATIENCE:.0f} s") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise ValueError(f"{title} failed with exit code {process.returncode}")
    try:
        given = msgspec.json.decode(output, type=_ExecCredential).status
    except msgspec.DecodeError as error:
        raise ValueError(f"{title} printed no ExecCredential: {error}") from None
    if not (given.token or (given.client_certificate_data and given.client_key_data)):
        raise ValueError(f"{title} gave neither a token nor a certificate with its key")
    return given


def _impersonation(user: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The headers for a kubeconfig's `as`, `as-uid`, `as-groups` and `as-user-extra`."""
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if user.get(key):
            yield header, str(user[key])
    for group in user.get("as-groups") or ():
        yield "Impersonate-Group", str(group)
    for key, values in (user.get("as-user-extra") or {}).items():
        for value in values:
            yield f"Impersonate-Extra-{quote(key, safe='')}", str(value)


def _proxy_from_environment(server: str) -> str | None:
    """As in kubectl, `NO_PROXY` may also hold ranges of addresses, such as 10.0.0.0/8."""
    url, proxies = urlsplit(server), getproxies()
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ip_address(url.hostname or "") in ip_network(entry.strip(), strict=False):
                return None
    return None if proxy_bypass(url.netloc) else proxies.get(url.scheme)


def _checked_proxy(proxy: str | None) -> str | None:
    if not proxy:
        return None
    scheme, found, _ = proxy.partition("://")
    if found and scheme.lower() not in ("http", "https"):
        raise ValueError(
            f"bide cannot use a {scheme} proxy. Give proxy-url or HTTPS_PROXY an HTTP proxy, "
            "or run `kubectl proxy` and name that as the server."
        )
    return proxy if found else f"http://{proxy}"
