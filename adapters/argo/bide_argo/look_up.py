"""The controller's look-up of an image's entrypoint, which fails a step before it has a pod.

For a container with no `command`, Argo's controller asks the registry itself.
"""

import re

import msgspec
from msgspec.structs import replace

from bide.adapter import Diagnosis, Observation, Pod, diagnose_builtin, excerpt

OPENING = "failed to look-up entrypoint"
MESSAGE = re.compile(rf'{OPENING}/cmd for image "([^"]{{1,1024}})"')
# A registry on plain HTTP is tried with TLS first, which says nothing of its answer.
_TRIED_TLS = re.compile(r'^Get "https://[^"]*": [^;]*; (?=\w+ "?http://)')
_HINT = (
    "Argo's controller asked the registry for the image's entrypoint, so there is no pod. Give the "
    "container a command, and only the node will ask."
)


def diagnose(message: str) -> Diagnosis | None:
    """A failed look-up, judged as the same answer to a kubelet's pull would be."""
    if not (found := MESSAGE.match(message)):
        return None
    image = found[1]
    answer = _TRIED_TLS.sub("", message[found.end() :].rpartition("emissary: ")[2][:4000])
    waiting = {"reason": "ErrImagePull", "message": answer}
    status = {"name": "main", "image": image, "state": {"waiting": waiting}}
    pod = {
        "metadata": {},
        "spec": {"nodeName": "unknown"},
        "status": {"phase": "Pending", "containerStatuses": [status]},
    }
    pull = diagnose_builtin(Observation(msgspec.convert(pod, Pod)))
    evidence = f"Argo cannot look up image {excerpt(image, 300)}: {excerpt(answer, 400)}"
    # The hints for a pull that may clear speak of the node, and of waiting.
    advice = "Run it again." if pull.cause.wait == "pull_grace" else pull.hint
    return replace(pull, evidence=evidence, hint=f"{advice} {_HINT}")
