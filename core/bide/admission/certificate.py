"""The webhooks' certificate. It signs itself, and their registration names it as trusted."""

import base64
import hmac

import msgspec

from bide.certificate import Certificate as Certificate
from bide.kube import ApiError, Client, core_path
from bide.verdicts.objects import Fields, Metadata


class _Secret(Fields, frozen=True):
    metadata: Metadata = Metadata()
    data: dict[str, bytes] = msgspec.field(default_factory=dict)


def password(certificate: Certificate) -> str:
    """The end of each of the Mutator's paths, which the API server has from the registration.

    The Mutator's answers quote a namespace's WorkflowTemplates, and any pod may reach its port.
    """
    return hmac.new(certificate.key, b"mutator", "sha256").hexdigest()[:32]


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
