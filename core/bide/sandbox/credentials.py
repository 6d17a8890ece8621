"""The keys, the token and the kubeconfig of one sandbox."""

import base64
import json
import secrets
from pathlib import Path

from bide.certificate import Certificate


def write_credentials(folder: Path, port: int) -> None:
    """Write `tls.crt`, `tls.key`, `accounts.key`, `tokens.csv` and `kubeconfig`."""
    certificate = Certificate.issue("127.0.0.1", "localhost")
    (folder / "tls.crt").write_bytes(certificate.pem)
    (folder / "tls.key").write_bytes(certificate.key)
    (folder / "accounts.key").write_bytes(Certificate.issue("accounts").key)
    token = secrets.token_hex(32)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster = {
        "server": f"https://127.0.0.1:{port}",
        "certificate-authority-data": base64.b64encode(certificate.pem).decode(),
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
