"""A TLS certificate with its key, and the making of one that signs itself."""

import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_LIFE = timedelta(days=3650)
_RENEW_BEFORE = timedelta(days=30)


@dataclass(frozen=True)
class Certificate:
    """A certificate and its private key, both in PEM."""

    pem: bytes
    key: bytes = field(repr=False)

    @classmethod
    def issue(cls, *hosts: str) -> Self:
        """A new one for these names and addresses. It signs itself, so a client must name it."""
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, hosts[0][:64])])
        certificate = (
            x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _LIFE)
            .add_extension(x509.SubjectAlternativeName(map(_name_of, hosts)), critical=False)
            .sign(key, hashes.SHA256())
        )
        private = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        return cls(certificate.public_bytes(Encoding.PEM), private)

    def serves(self, host: str) -> bool:
        """Whether this is whole, is for that host, and will last for a while yet."""
        try:
            self.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            certificate = x509.load_pem_x509_certificate(self.pem)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        except (ssl.SSLError, ValueError, x509.ExtensionNotFound):
            return False
        lasts = certificate.not_valid_after_utc - datetime.now(UTC) > _RENEW_BEFORE
        return lasts and _name_of(host) in names.value

    def load_into(self, context: ssl.SSLContext) -> None:
        with tempfile.NamedTemporaryFile() as file:  # `ssl` reads only files
            file.write(self.pem + b"\n" + self.key)
            file.flush()
            context.load_cert_chain(file.name, password="")


def _name_of(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
