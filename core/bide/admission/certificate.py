"""The Gate's certificate. It signs itself, and the webhook's registration names it as trusted."""

import base64
import ipaddress
import ssl
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bide.kube import ApiError, Client, core_path
from bide.verdicts.objects import Fields, Metadata

_LIFE = timedelta(days=3650)
_RENEW_BEFORE = timedelta(days=30)


@dataclass(frozen=True)
class Certificate:
    pem: bytes
    key: bytes

    @classmethod
    def issue(cls, host: str) -> Self:
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "bide-gate")])
        name = (
            x509.DNSName(host)
            if host.endswith(".svc")
            else x509.IPAddress(ipaddress.ip_address(host))
        )
        certificate = (
            x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _LIFE)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .sign(key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        private = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return cls(certificate.public_bytes(pem), private)

    def serves(self, host: str) -> bool:
        """Whether this is whole, is for that Service, and will last for a while yet."""
        try:
            self.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            certificate = x509.load_pem_x509_certificate(self.pem)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        except (ssl.SSLError, ValueError, x509.ExtensionNotFound):
            return False
        lasts = certificate.not_valid_after_utc - datetime.now(UTC) > _RENEW_BEFORE
        return lasts and host in names.value.get_values_for_type(x509.DNSName)

    def load_into(self, context: ssl.SSLContext) -> None:
        with tempfile.NamedTemporaryFile() as file:  # `ssl` reads only files
            file.write(self.pem + b"\n" + self.key)
            file.flush()
            context.load_cert_chain(file.name, password="")


class _Secret(Fields, frozen=True):
    metadata: Metadata = Metadata()
    data: dict[str, bytes] = msgspec.field(default_factory=dict)


async def shared_certificate(client: Client, namespace: str, name: str, host: str) -> Certificate:
    """The one in the Secret. Of replicas that find none, the first to store its own wins."""
    path = core_path("secrets", namespace, name)
    while True:
        try:
            secret = msgspec.json.decode(await client.get(path), type=_Secret)
        except ApiError as error:
            if error.code != 404:
                raise
            secret = _Secret()
        stored = Certificate(secret.data.get("tls.crt", b""), secret.data.get("tls.key", b""))
        if stored.serves(host):
            return stored
        new = Certificate.issue(host)
        data = {
            "tls.crt": base64.b64encode(new.pem).decode(),
            "tls.key": base64.b64encode(new.key).decode(),
        }
        try:
            if version := secret.metadata.resource_version:
                await client.patch(path, {"metadata": {"resourceVersion": version}, "data": data})
            else:
                body = {"metadata": {"name": name}, "data": data}
                await client.create(core_path("secrets", namespace), body)
            return new
        except ApiError as error:
            if error.code != 409:
                raise
