"""Credentials that run out, fail to load, or ask for more than a token."""

import asyncio
import base64
import json
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from bide.certificate import Certificate
from bide.kube import ApiError, Client, ClusterError
from bide.kube.clock import ClusterClock
from tests.kube.loopback import serving

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
EXEC_API = "client.authentication.k8s.io/v1"


class SteppedClock(ClusterClock):
    seconds = 0.0

    def monotonic(self):
        return self.seconds


class Plugin:
    """An exec plugin that prints what the test gives it, and counts its runs."""

    def __init__(self, folder):
        self._output, self._runs = folder / "output", folder / "runs"
        script = f"echo >> {self._runs}; echo Log in at the portal >&2; cat {self._output}"
        self.user = {"exec": {"apiVersion": EXEC_API, "command": "sh", "args": ["-c", script]}}

    def give(self, **status):
        printed = {"apiVersion": EXEC_API, "kind": "ExecCredential", "status": status}
        self._output.write_text(json.dumps(printed))

    def fail(self):
        self._output.unlink(missing_ok=True)

    @property
    def runs(self):
        return len(self._runs.read_text())


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


@pytest.fixture
def admin(bare_sandbox):
    return json.loads(bare_sandbox.kubeconfig.read_bytes())["users"][0]["user"]["token"]


@pytest.fixture
def kubeconfig(bare_sandbox, tmp_path):
    def write(user, **cluster):
        config = json.loads(bare_sandbox.kubeconfig.read_bytes())
        config["users"][0]["user"] = user
        config["clusters"][0]["cluster"] |= cluster
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        return tmp_path / "kubeconfig"

    return write


async def whoami(client):
    return json.loads(await client.create(REVIEWS, {}))["status"]["userInfo"]


async def refusals(client, count):
    errors = await asyncio.gather(*(whoami(client) for _ in range(count)), return_exceptions=True)
    assert all(isinstance(e, ApiError) and e.code == 401 and e.can_clear for e in errors), errors
    return str(errors[-1])


@pytest.mark.parametrize("blip", ["absent", "empty"])
async def test_a_token_file_that_is_briefly_unusable_is_an_error_that_clears(
    kubeconfig, admin, tmp_path, blip
):
    (file := tmp_path / "token").write_text("revoked")
    clock = SteppedClock()
    async with Client.connect(kubeconfig({"tokenFile": str(file)}), clock=clock) as client:
        file.unlink() if blip == "absent" else file.write_text("")
        assert "cannot load credentials" in await refusals(client, 1)
        file.write_text(f"{admin}\n")
        clock.seconds += 60

        assert (await whoami(client))["username"] == "admin"
        file.unlink()
        clock.seconds += 60
        assert (await whoami(client))["username"] == "admin"  # the old token still works


async def test_failing_calls_share_one_run_of_the_plugin_and_runs_are_paced(
    kubeconfig, admin, plugin
):
    plugin.give(token="revoked")
    clock = SteppedClock()
    async with Client.connect(kubeconfig(plugin.user), clock=clock) as client:
        plugin.fail()
        assert "failed with exit code 1" in await refusals(client, 20)
        await refusals(client, 20)
        assert plugin.runs == 2
        plugin.give(token=admin)
        clock.seconds += 5
        await refusals(client, 1)

        assert (await whoami(client))["username"] == "admin"
        assert plugin.runs == 3


async def test_a_reload_stays_with_the_context_that_it_began_with(kubeconfig, admin, tmp_path):
    (file := tmp_path / "token").write_text("revoked")
    path = kubeconfig({"tokenFile": str(file)})
    async with Client.connect(path) as client:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"current-context": "other"}))
        file.write_text(admin)
        await refusals(client, 1)

        assert (await whoami(client))["username"] == "admin"


@pytest.mark.parametrize(("status", "complaint"), [(None, "exit code 1"), ({}, "neither a token")])
async def test_a_plugin_is_heard_and_its_failure_leads_to_no_other_user(
    kubeconfig, admin, plugin, capfd, status, complaint
):
    plugin.fail() if status is None else plugin.give(**status)
    with pytest.raises(ClusterError, match=complaint):
        async with Client.connect(kubeconfig(plugin.user | {"token": admin})):
            pass

    assert "Log in at the portal" in capfd.readouterr().err


async def test_it_acts_as_the_user_that_the_kubeconfig_names(kubeconfig, admin):
    other = {"as": "ada", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x/y": ["z"]}}
    async with Client.connect(kubeconfig({"token": admin} | other)) as client:
        assert await whoami(client) == {
            "username": "ada",
            "uid": "7",
            "groups": ["a", "b", "system:authenticated"],
            "extra": {"x/y": ["z"]},
        }


async def test_a_socks_proxy_is_refused_by_name(kubeconfig, admin):
    path = kubeconfig({"token": admin}, **{"proxy-url": "socks5://127.0.0.1:1"})
    with pytest.raises(ClusterError, match="cannot use a socks5 proxy"):
        async with Client.connect(path):
            pass


async def test_a_plugins_new_certificate_replaces_the_old(kubeconfig, plugin):
    ours, old, new = (Certificate.issue(host) for host in ("127.0.0.1", "old", "new"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ours.load_into(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=(old.pem + new.pem).decode())
    codes = {ssl.PEM_cert_to_DER_cert(new.pem.decode()): 200}

    async def handler(request):
        shown = request.transport.get_extra_info("ssl_object").getpeercert(True)
        return web.json_response({}, status=codes.get(shown, 401))

    def give(certificate):
        pem, key = certificate.pem.decode(), certificate.key.decode()
        plugin.give(clientCertificateData=pem, clientKeyData=key)

    give(old)
    async with serving(handler, tls) as server:
        path = kubeconfig(plugin.user, server=server, **{"insecure-skip-tls-verify": True})
        async with Client.connect(path) as client:
            give(new)
            await refusals(client, 1)

            assert await client.get("/version") == b"{}"


async def test_an_authority_with_no_key_identifiers_is_trusted_and_no_other(
    kubeconfig, monkeypatch
):
    make = ssl.create_default_context

    def as_in_python_3_13(**options):
        context = make(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    async def handler(request):
        return web.json_response({})

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    authority, tls = old_authority()
    trusted = {"certificate-authority-data": base64.b64encode(authority).decode()}
    async with serving(handler, tls) as server:
        async with Client.connect(kubeconfig({"token": "t"}, server=server, **trusted)) as client:
            assert await client.get("/version") == b"{}"
        for cluster in ({}, trusted | {"tls-server-name": "other"}):
            path = kubeconfig({"token": "t"}, server=server, **cluster)
            async with Client.connect(path) as client:
                with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
                    await client.get("/version")


def old_authority():
    """An authority's certificate, and the TLS context of a server that it has signed for."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("ca", "server"))

    def signed(name, public_key, extension):
        builder = x509.CertificateBuilder(issuer, name, public_key, x509.random_serial_number())
        builder = builder.not_valid_before(now - timedelta(1)).not_valid_after(now + timedelta(1))
        return builder.add_extension(extension, True).sign(key, SHA256()).public_bytes(Encoding.PEM)

    own = Certificate.issue("127.0.0.1")
    plain, tls = x509.load_pem_x509_certificate(own.pem), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    leaf = signed(subject, plain.public_key(), plain.extensions[0].value)
    Certificate(leaf, own.key).load_into(tls)
    return signed(issuer, key.public_key(), x509.BasicConstraints(True, None)), tls
