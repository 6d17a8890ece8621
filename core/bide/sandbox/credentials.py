"""The keys, the token and the kubeconfig of one sandbox."""

import base64
import json
import secrets
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def write_credentials(folder: Path, port: int) -> None:
    """Write `tls.crt`, `tls.key`, `accounts.key`, `tokens.csv` and `kubeconfig`."""
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("tls", "accounts")}
    for name, key in keys.items():
        pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        (folder / f"{name}.key").write_bytes(pem)
    certificate = _self_signed(keys["tls"])
    (folder / "tls.crt").write_bytes(certificate)
    token = secrets.token_hex(32)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster = {
        "server": f"https://127.0.0.1:{port}",
        "certificate-authority-data": base64.b64encode(certificate).decode(),
    }
    context = {"cluster": "bide-sandbox", "user": "admin", "namespace": "default"}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "bide-sandbox",
        "clusters": [{"name": "bide-sandbox", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "bide-sandbox", "context": context}],
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig, indent=2))


def _self_signed(key: ec.EllipticCurvePrivateKey) -> bytes:
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "bide-sandbox")])
    hosts = [x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost")]
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(Encoding.PEM)
    )
