"""Why the API server refused a create.

A refusal has no structured cause, and the code says little: 403 covers a full quota and a
forbidden pod alike. A denial or a validation error quotes text that someone else chose, so both
are recognised before any other word is looked for.
"""

import re

from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis, excerpt
from bide.verdicts.objects import Status
from bide.verdicts.quota import parse_refusal
from bide.verdicts.rules.wording import (
    NETWORK_FAULT,
    SERVER_FAULT,
    THROTTLING,
    Wording,
    blank_names,
    first_match,
    wording,
)

_CLEARS = "This clears by itself. Repeat the call."
_UNAVAILABLE = wording(
    causes.API_UNAVAILABLE,
    rf"{NETWORK_FAULT}|etcdserver:|no reply from|unable to connect to the server"
    r"|connection to the server <name> was refused|currently unable to handle|try again later"
    r"|not yet ready to handle|caches not synchronized|internal error occurred|max retries exceeded"
    r"|no api token found|request did not complete within|unable to return a response in the time"
    r"|the object has been modified|apiserver is shutting down|an error on the server"
    r"|there was an error enforcing limit ranges|unexpected end of json input",
    _CLEARS,
)
_THROTTLED = wording(causes.API_THROTTLED, r"too many requests", _CLEARS)
_UNSETTLED = wording(
    causes.QUOTA_UNSETTLED,
    r"status unknown for quota|quota evaluation timed out"
    r"|cannot be fulfilled on \S{0,40} <name>: the object has been modified",
    _CLEARS,
)
_INVALID = wording(
    causes.SPEC_REFUSED, r"cannot be handled as a ", "Correct the field that the message names."
)
_DENIED = wording(
    causes.POLICY_REFUSED, "", "Change the pod as the message asks, or ask the policy's owner."
)
_UNKNOWN = wording(causes.REFUSED, "", "If this lasts, ask the cluster's operator.")
_TOO_LARGE = wording(
    causes.SPEC_REFUSED,
    r"request (entity|is) too large|message larger than max",
    "Make the pod smaller: pass large arguments or environment values as files.",
)
_NAME_TAKEN = wording(
    causes.NAME_TAKEN,
    r"<name> already exists",
    "An earlier call may have made it. Get the pod, and check that it is yours.",
)

_WORDINGS = (
    wording(
        causes.API_UNAVAILABLE,
        r"failed calling (admission )?webhook",
        "An admission webhook is not answering. Repeat the call; if this lasts, tell its owner.",
    ),
    wording(
        causes.REFUSED,
        r"unable to find annotation|security context constraint: \[\]|no providers available to",
        "OpenShift annotates a new namespace some seconds after it is made. Repeat the call; if "
        "this lasts, check the namespace's openshift.io/sa.scc annotations.",
    ),
    _TOO_LARGE,
    _UNSETTLED,
    _THROTTLED,
    wording(
        causes.SPEC_REFUSED,
        r"failed quota: [^:]{1,300}: must specify",
        "The namespace's quota counts these, so set them on every container, init containers too.",
    ),
    wording(
        causes.POLICY_REFUSED,
        r"insufficient quota to (consume|match)|priorityclass is not permitted",
        "No quota in the namespace covers this. Use another priority class, or ask for a quota.",
    ),
    wording(
        causes.POLICY_REFUSED,
        r"(maximum|minimum) \S+ usage per \w+ is|max limit to request ratio per",
        "Bring the requests and limits within the namespace's LimitRange.",
    ),
    wording(
        causes.POLICY_REFUSED,
        r"violates podsecurity|unable to (validate against any|admit pod)|podsecuritypolicy:",
        "Set the securityContext as the message asks.",
    ),
    _UNAVAILABLE,
    wording(
        causes.ACCESS_DENIED,
        r"\bcannot (create|get|list|patch|update|delete|set) ",
        "Bind a Role with this permission to the account that the message names.",
    ),
    wording(
        causes.REFERENCE_MISSING,
        r"namespace \S+ because it is being terminated|namespaces <name> not found",
        "Use a namespace that exists and is not being deleted.",
    ),
    wording(
        causes.REFERENCE_MISSING,
        r"(serviceaccount|runtimeclass|service account) <\w+> (was )?not found"
        r"|no priorityclass with name",
        "Create it, or correct its name in the pod.",
    ),
    wording(
        causes.POLICY_REFUSED,
        r"conflicts with|must not be provided in pod spec|overhead (set without|doesn't match)"
        r"|does not reference that secret|denied by one or more|disallowed by cluster policy"
        r"|denied one or more images",
        _DENIED.hint,
    ),
    _NAME_TAKEN,
    _INVALID,
)
_BY_CODE = {
    400: _INVALID,
    401: wording(
        causes.REFUSED,
        "",
        "The API server does not accept the caller's token, which may have expired. Repeat the "
        "call with a fresh one.",
    ),
    405: _INVALID,
    409: _UNAVAILABLE,
    408: _UNAVAILABLE,
    410: _UNAVAILABLE,
    413: _TOO_LARGE,
    415: _INVALID,
    429: _THROTTLED,
}

# Of these, the one that comes first is the server's own, and the rest is quoted text.
_VOICE = re.compile(
    r'(?P<denial>admission webhook "[^"]{0,300}" denied the request'
    r"|ValidatingAdmissionPolicy '[^']{0,300}' (with binding '[^']{0,300}' )?denied request)"
    r'|(?P<invalid>\w "[^"]{0,300}" is invalid\b)|failed calling webhook|violates PodSecurity'
)
_FULL = re.compile(r"\bexceeded quota\b", re.IGNORECASE)
# A new namespace gets this account a moment after it is made.
_DEFAULT_ACCOUNT = re.compile(r'serviceaccount "default" not found|account \S+/default was not')
# A webhook that could not do its check, or that means "not yet", may say so as a denial.
_FAILED_CHECK = wording(
    causes.REFUSED,
    rf"{NETWORK_FAULT}|{SERVER_FAULT}|{THROTTLING}|dial tcp|no such host|timed out|etcdserver:"
    r"|not (yet )?(synced|synchronized|cached|ready)|cache is not started|not found in (the )?cache"
    r"|(namespace|service ?account)s? <\w+> not found|(phase|state|status) is pending"
    r"|(error|failed|unable|could not|cannot)( to| while)? (get|list|fetch|retriev|look|reach)"
    r"|from (\w+ )?cache|panic"
    r"|(try|retry) (again )?(later|in \d)|please (wait|retry)|in progress|still (being|\w+ing)\b",
    "The webhook could not make its check, or waits for something else. Repeat the call; if this "
    "lasts, tell the webhook's owner.",
)


def diagnose_refusal(status: Status) -> Diagnosis:
    message = status.message[:16000]
    evidence = excerpt(message) or f"the API server answered {status.code} {status.reason}".strip()
    voice = _VOICE.search(message)
    denied = bool(voice and voice["denial"])
    if not denied and (status.code == 422 or (voice and voice["invalid"])):
        row = _INVALID
    elif (denied or not voice) and _FULL.search(message):
        return _diagnose_quota(message, evidence)
    elif denied:
        row = _diagnose_denial(status.code, blank_names(message))
    elif _DEFAULT_ACCOUNT.search(message):
        row = _UNKNOWN
    else:
        row = first_match(_WORDINGS, blank_names(message)) or _by_code(status)
    return Diagnosis(row.cause, evidence, row.hint)


def is_refusal(line: str) -> bool:
    """Whether a line of text holds words that the API server, or a client of it, would write."""
    known = _VOICE.search(line) or _FULL.search(line) or '" is forbidden: ' in line
    return bool(known or first_match(_WORDINGS, blank_names(line)))


def _by_code(status: Status) -> Wording:
    if status.reason == "AlreadyExists":
        return _NAME_TAKEN
    return _UNAVAILABLE if status.code >= 500 else _BY_CODE.get(status.code, _UNKNOWN)


def _diagnose_denial(code: int, words: str) -> Wording:
    if code == 429:
        return _THROTTLED
    if _UNSETTLED.pattern.search(words):
        return _UNSETTLED
    # A ValidatingAdmissionPolicy calls nothing, so such words would be its author's.
    failed = "admission webhook" in words and _FAILED_CHECK.pattern.search(words)
    return _FAILED_CHECK if failed or "not yet synced to use" in words else _DENIED


def _diagnose_quota(message: str, evidence: str) -> Diagnosis:
    if not (refusal := parse_refusal(message)):
        return Diagnosis(causes.QUOTA_FULL, evidence, "The pod fits once other pods end.")
    if hopeless := [short for short in refusal.shortfalls if short.never_fits and not short.paused]:
        numbers = "; ".join(map(str, hopeless))
        hint = f"{numbers}. Ask for less, or have quota {refusal.quota} raised."
        return Diagnosis(causes.QUOTA_NEVER_FITS, evidence, hint)
    numbers = "; ".join(map(str, refusal.shortfalls))
    paused = any(short.paused for short in refusal.shortfalls)
    once = "its limit is raised from 0" if paused else "other pods end"
    hint = f"{numbers}. The pod fits quota {refusal.quota} once {once}."
    return Diagnosis(causes.QUOTA_FULL, evidence, hint)
