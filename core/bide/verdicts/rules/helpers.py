"""The faults of containers that are not the user's: the engine's own, and injected ones.

A helper's message is a machine's, and not the application's, so its words may decide. A fault that
passes is the platform's. One that lasts, such as a missing key in a bucket, is still the user's.
"""

from msgspec.structs import replace

from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis
from bide.verdicts.objects import Pod, Terminated
from bide.verdicts.roles import PULL_CONTAINER, Roles
from bide.verdicts.rules.exits import diagnose_exit, logs_command
from bide.verdicts.rules.wording import (
    NETWORK_FAULT,
    SERVER_FAULT,
    THROTTLING,
    blank_names,
    first_match,
    wording,
)

# Each of these checks that the node's network plugin has set the pod up for its mesh.
MESH_VALIDATORS = ("istio-validation", "linkerd-network-validator", "kuma-validation")
_MESH_LATE = (
    "The pod reached its node before the mesh's network plugin was ready. Run it again. If this "
    "repeats, taint new nodes until the plugin runs."
)
_UNKNOWN = "Run it again. If this repeats, see what the container said: {logs}"

_WORDINGS = (
    wording(
        causes.HELPER_DISRUPTED,
        THROTTLING,
        "A service that it calls, such as the artifact store, limits requests. Run it again. If "
        "this repeats, lower the parallelism.",
    ),
    wording(
        causes.HELPER_DISRUPTED,
        rf"{NETWORK_FAULT}|{SERVER_FAULT}|internal ?error|request ?timeout|etcdserver:"
        r"|not read from or written to|currently unable to|server not initialized"
        r"|did not provide the number of bytes|incompletebody",
        "A service that it calls, such as the artifact store, was failing or out of reach. Run it "
        "again. If this repeats, check that service and its address.",
    ),
    # These can be a mistake, or the state of one node at one moment.
    wording(
        causes.HELPER_FAILED,
        r"no such host|could not resolve host|no space left|iptables|token (has |is )?expired"
        r"|expiredtoken|nocredentialproviders|metadata server|clock skew|timetooskewed"
        r"|too many open files|text file busy|resource temporarily",
        _UNKNOWN,
    ),
    wording(
        causes.EXITED,
        r"denied|forbidden|unauthori[sz]ed|not authorized|\b40[13]\b|authentication|signature"
        r"|key mismatch|host key|unable to authenticate"
        r"|access key|not permitted|does not have <name> access",
        "It was refused access. Correct the credentials, or give the pod's service account the "
        "permission that the message names.",
    ),
    wording(
        causes.EXITED,
        r"not found|(does not|doesn't|not) exist|no ?such ?(file|key|bucket)|\b404\b"
        r"|unknown revision|couldn't find|no results for key|did not match any",
        "What it was told to load or save is not there. Correct the key, bucket or path, or have "
        "the task write it.",
    ),
    wording(
        causes.EXITED,
        r"invalid|not a valid|not (configured|supported)|unsupported|too (large|long)|illegal"
        r"|x509:|exec format error|is a directory|not a directory|read-only file system"
        r"|need to configure|malformed|unmarshal|failed to parse|http response to https"
        r"|file exists",
        "Correct the setting that the message names.",
    ),
)


def diagnose_any_exit(pod: Pod, roles: Roles, name: str, ended: Terminated) -> Diagnosis:
    """Judge a container that did not end well, by whose it is."""
    found = diagnose_exit(pod, name, ended)
    if roles.is_users(name):
        return found
    if found.cause is causes.EXITED:
        found = _diagnose_own_exit(found, pod, roles, name, ended)
    elif found.cause is causes.OUT_OF_MEMORY:
        where = roles.sizing if name in roles.engines else ""
        where = "It has the task's own resources." if name == PULL_CONTAINER else where
        where = where or "Set that through its injector's annotations or settings."
        found = replace(found, hint=f"{found.hint} {where}")
    return whose(found, roles, name)


def whose(found: Diagnosis, roles: Roles, name: str) -> Diagnosis:
    """The diagnosis, with a hint that says whose the container is, if it is not the user's."""
    owner = roles.whose(name)
    if not owner:
        return found
    presumed = found.presumed and whose(found.presumed, roles, name)
    return replace(found, hint=f"{owner} {found.hint}".rstrip(), presumed=presumed)


def _diagnose_own_exit(
    found: Diagnosis, pod: Pod, roles: Roles, name: str, ended: Terminated
) -> Diagnosis:
    """Running the task again costs more once its work has begun, so the budget is then smaller."""
    worked = any(status.has_started and status.name in roles.main for status in pod.statuses)
    if name in MESH_VALIDATORS:
        return replace(found, cause=causes.HELPER_DISRUPTED, hint=_MESH_LATE)
    row = first_match(_WORDINGS, blank_names(ended.message))
    cause, hint = (row.cause, row.hint) if row else (causes.HELPER_FAILED, _UNKNOWN)
    if worked and cause is causes.HELPER_DISRUPTED:
        cause = causes.HELPER_FAILED
    return replace(found, cause=cause, hint=hint.format(logs=logs_command(pod, name)))
