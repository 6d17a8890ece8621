"""One retry strategy that holds bide's retries beside the user's, and can be taken apart again.

The expression is its own record, so it can be copied to another template or file:

    /* bide v1 own(limit) 1a2b.3c4d.5e6f.7a8b.- */ OURS || /* yours */ THEIRS

OURS may open with a comment that lists a site's injected containers, for the next pass to keep.
`own` lists the fields of the strategy that the template had. The five checksums are of what bide
wrote in `_FIELDS`, so a field that has been edited since is known to be the user's.

Argo has one counter for each strategy, so both kinds of retry share it. To count them apart would
take a second strategy on a wrapper, and `argo retry` hangs on a DAG that has one.
"""

import math
import re
import zlib
from dataclasses import dataclass, field
from functools import lru_cache

from bide.adapter import DurationError, Policy, format_duration, parse_duration
from bide_argo.hardening.expression import IS_A_STEP, MOST_GROWTHS, QUOTA_REFUSED, platform_fault
from bide_argo.workflows.manifest import Data, LeftAlone, fresh
from bide_argo.workflows.references import as_expression, sole_tag

NO_RETRIES = {"limit": "0"}

# Argo waits before it looks at the expression, so even a final failure waits once: start small.
_PLATFORM_BACKOFF = {"duration": "2s", "factor": 2, "cap": "1m"}
# One backoff serves both kinds of retry. If the user's had none, they stay within Argo's own poll.
_SHARED_BACKOFF = {**_PLATFORM_BACKOFF, "cap": "10s"}
_LONGEST_OWN_WAIT_MS = 8000
# Argo before 3.7.9, and 4.0.0, multiply in 64 bits of nanoseconds before they apply the cap. A
# wait of 5 s can be doubled for this many retries, and after that it overflows and is skipped.
_MOST_DOUBLED = 31
_STEADY_BACKOFF = {"duration": "10s"}
_FIRST_QUOTA_WAIT, _LEAST_QUOTA_CAP = 5, 30
_MOST_QUOTA_TRIES = 300  # each leaves a pod, and a node in the workflow's status

_FIELDS = ("limit", "retryPolicy", "backoff", "expression", "affinity")
_CLAUSE = ("limit", "retryPolicy", "expression")
_PHASES = {"OnFailure": "Failed", "OnError": "Error"}
_OPENING = "/* bide v"
_SEPARATOR = " || /* yours */ "
_HEADER = re.compile(r"/\* bide v1 (?:own\((?P<own>[\w,]*)\) )?(?P<sums>[-.0-9a-f]+) \*/ ")
_INJECTED = re.compile(r"/\* injected ([a-z0-9*,-]+) \*/ ")
_THEIRS = re.compile(
    r"(?:lastRetry\.status == \"(?P<phase>Failed|Error)\"(?: && |$))?"
    r"(?:asInt\(retries\) < (?:(?P<count>\d+)|asInt\(\"(?>(?P<tag>\{\{.*?\}\})\"\)))(?: && |$))?"
    r"(?:\((?P<expression>.*?)\n?\))?",
    re.DOTALL,
)
_OWN_LIMIT = re.compile(
    r'(?:lastRetry\.status == "\w+" && )?asInt\(retries\) < (?:asInt\(")?(\d{1,9})'
)


@dataclass(frozen=True)
class Original:
    """What a template's strategy was before hardening."""

    own: Data | None
    tuning: Data = field(default_factory=dict)
    """Backoff or affinity that the user has since given to a strategy that bide added."""
    injected: tuple[str, ...] = ()
    """The containers that the site injects, beyond those that bide knows."""


def opts_out(strategy: Data) -> bool:
    limit = str(strategy.get("limit")).strip()
    never = str(strategy.get("expression")).strip(" \t\n()").lower() == "false"
    return never or bool(re.fullmatch(r"0+|-\d+", limit))


def is_hardened(strategy: Data) -> bool:
    return str(strategy.get("expression")).strip().startswith(_OPENING)


def has_users_clause(strategy: Data) -> bool:
    return _SEPARATOR in str(strategy.get("expression"))


def users_limit(expression: str) -> float:
    """How many retries the user's own clause allows, in an expression that Argo has filled in."""
    _, has_clause, theirs = expression.partition(_SEPARATOR)
    found = _OWN_LIMIT.match(theirs)
    return int(found[1]) if found else math.inf if has_clause else 0


def retry_policy(strategy: Data) -> str:
    default = "Always" if strategy.get("expression") else "OnFailure"
    return strategy.get("retryPolicy") or default


def widen(
    was: Original,
    users: Data | None,
    policy: Policy,
    *,
    quota: bool,
    only_steps: bool = False,
    growing: tuple[str, ...] = (),
) -> Data | None:
    """The strategy with bide's retries added, or None if the policy grants none.

    `users` is the strategy in force, which the template may have inherited. With `only_steps`,
    bide's retries do not apply where the template runs in an exit handler or a hook. `growing`
    names the containers after whose OOM the step is retried, to be given more memory.
    """
    theirs, allowed = _users_clause(users) if users is not None else ("", "0")
    backoff = was.tuning.get("backoff") or (users or {}).get("backoff")
    doublings = _MOST_DOUBLED - (int(allowed) if allowed and allowed.isdecimal() else 0)
    if quota:
        pace = backoff or _quota_backoff(policy.quota_wait.total_seconds(), doublings)
        extra = _tries_within(pace, policy.quota_wait.total_seconds())
        ours = QUOTA_REFUSED
        if users is not None and allowed is None:
            raise LeftAlone("its retries have no limit, and without one Argo ignores backoff")
    else:
        extra = max(policy.resubmits, policy.unknown_resubmits, MOST_GROWTHS * bool(growing))
        doubling = _PLATFORM_BACKOFF if users is None else _shared_backoff(allowed)
        pace = backoff or (doubling if extra <= doublings else _STEADY_BACKOFF)
        ours = platform_fault(policy, allowed or "0", was.injected, growing)
    if not extra:
        return None
    if allowed and not allowed.isdecimal():
        ours = f"{allowed} > 0 && {ours}"  # a limit that turns out to be 0 is an opt-out
    if only_steps:
        ours = f"{IS_A_STEP} && {ours}"
    if was.injected and not quota:
        ours = f"/* injected {','.join(was.injected)} */ {ours}"

    kept = {key: value for key, value in (was.own or was.tuning).items() if value is not None}
    wrote: Data = {"retryPolicy": "Always"}
    if allowed is not None:
        wrote = {"limit": _raised((users or {}).get("limit", "0"), extra), **wrote}
        wrote["backoff"] = fresh(pace)
    wrote |= {key: fresh(users[key]) for key in ("backoff", "affinity") if users and users.get(key)}
    wrote = {k: v for k, v in wrote.items() if k in ("limit", "retryPolicy") or k not in kept}

    body = ours + (_SEPARATOR + theirs if theirs else "")
    # The user may edit their clause, unless part of it is inherited and has its home elsewhere.
    editable = was.own is not None and all(key in kept for key in _CLAUSE if key in (users or {}))
    checked = {**wrote, "expression": ours if editable else body}
    sums = ".".join(_checksum(checked[key]) if key in checked else "-" for key in _FIELDS)
    own = ""
    if was.own is not None:
        own = f"own({','.join(key for key in _CLAUSE if key in kept)}) "
    return {**kept, **wrote, "expression": f"/* bide v1 {own}{sums} */ {body}"}


def original(strategy: Data | None) -> Original:
    """Take bide's part out of a strategy, and keep every edit that the user has made since."""
    if strategy is None or not is_hardened(strategy):
        return Original(strategy)
    text = strategy["expression"].strip()
    if not (header := _HEADER.match(text)):
        raise LeftAlone("a later version of bide wrote its retry expression")
    sums = dict(zip(_FIELDS, header["sums"].split("."), strict=False))
    body = text[header.end() :]
    ours, _, theirs = body.partition(_SEPARATOR)
    clause = _THEIRS.fullmatch(theirs)
    editable = header["own"] is not None and _checksum(ours) == sums.get("expression")
    if not clause or not (editable or _checksum(body) == sums.get("expression")):
        raise LeftAlone("bide's retry expression has been edited; remove it to harden afresh")

    named = _INJECTED.match(ours)
    injected = tuple(named[1].split(",")) if named else ()
    edited = {
        key: value
        for key, value in strategy.items()
        if key != "expression" and _checksum(value) != sums.get(key)
    }
    if header["own"] is None:
        if "limit" not in edited:
            tuning = {key: value for key, value in edited.items() if key != "retryPolicy"}
            return Original(None, tuning, injected)
        return Original(edited, injected=injected)
    count = clause["count"]
    if count and isinstance(strategy.get("limit"), int):
        count = int(count)
    phases = {phase: name for name, phase in _PHASES.items()}
    before = {
        "limit": clause["tag"] or count,
        "retryPolicy": phases.get(clause["phase"], "Always"),
        "expression": clause["expression"],
    }
    names = header["own"].split(",") + (["limit", "expression"] if editable else [])
    own = {key: before[key] for key in names if before.get(key) is not None}
    if editable and retry_policy(own) != before["retryPolicy"]:
        own["retryPolicy"] = before["retryPolicy"]
    restored = own | edited
    # Going through `strategy` keeps the order of the keys, and their place in the file.
    own = {key: restored[key] for key in (*strategy, *restored) if key in restored}
    return Original(own, injected=injected)


def _users_clause(users: Data) -> tuple[str, str | None]:
    """The condition under which Argo retried before, and the limit as an expression."""
    policy = retry_policy(users)
    if policy != "Always" and policy not in _PHASES:
        raise LeftAlone(f"retryPolicy {policy} cannot be said in an expression")
    terms = [f'lastRetry.status == "{_PHASES[policy]}"'] if policy in _PHASES else []
    allowed = None
    if (limit := users.get("limit")) is not None:
        allowed = str(limit) if str(limit).isdecimal() else f'asInt("{limit}")'
        if not str(limit).isdecimal() and not sole_tag(limit):
            raise LeftAlone(f"its retry limit {limit} is neither a number nor one parameter")
        terms.append(f"asInt(retries) < {allowed}")
    if expression := str(users.get("expression") or ""):
        terms.append(f"({expression}\n)" if re.search(r"//|\n", expression) else f"({expression})")
    if not terms:
        raise LeftAlone("it already retries every fault, with no limit")
    return " && ".join(terms), allowed


def _raised(limit: int | str, extra: int) -> int | str:
    if isinstance(limit, int):
        return limit + extra
    if limit.isdecimal():
        return str(int(limit) + extra)
    return f"{{{{=asInt({as_expression(sole_tag(limit))}) + {extra}}}}}"


def _shared_backoff(allowed: str | None) -> Data:
    """A backoff that stays short through the user's own retries, and is the platform's after them.

    Both kinds count from the first attempt, so any retry beyond the user's limit is the platform's.
    Argo also waits once after the user's last failure.
    """
    if not (allowed and allowed.isdecimal()):
        return _SHARED_BACKOFF
    first = min(2000, _LONGEST_OWN_WAIT_MS >> int(allowed))
    duration = f"{first}ms" if first % 1000 else f"{first // 1000}s"
    return {**_PLATFORM_BACKOFF, "duration": duration} if first else _SHARED_BACKOFF


def _quota_backoff(seconds: float, doublings: int) -> Data:
    """The backoff with the lowest cap at which `doublings` waits add up to `seconds`.

    It starts small because a Job that fails waits once too. If the user's own retries leave too
    few doublings, the wait is steady.
    """
    for below_cap in range(doublings):
        left = seconds - _FIRST_QUOTA_WAIT * (2**below_cap - 1)
        cap = max(_LEAST_QUOTA_CAP, math.ceil(left / (doublings - below_cap)))
        if cap <= _FIRST_QUOTA_WAIT * 2**below_cap:
            return {"duration": f"{_FIRST_QUOTA_WAIT}s", "factor": 2, "cap": format_duration(cap)}
    steady = max(_LEAST_QUOTA_CAP, math.ceil(seconds / _MOST_QUOTA_TRIES))
    return {"duration": format_duration(steady)}


def _tries_within(backoff: Data, seconds: float) -> int:
    """The retries whose waits add up to `seconds`.

    `maxDuration` would be more exact, but Argo also makes it the deadline of the attempt that
    gets through, and so would end a long Job that had once waited.
    """
    try:
        wait = _seconds(backoff.get("duration"))
        cap = _seconds(backoff["cap"]) if backoff.get("cap") else seconds
        factor = max(1, int(backoff.get("factor") or 1))
    except (DurationError, ValueError, TypeError):
        raise LeftAlone("its backoff is not known until it runs, so no wait can be bound") from None
    tries, waited = 0, 0.0
    while waited < seconds and tries < 10 * _MOST_QUOTA_TRIES:
        tries, waited, wait = tries + 1, waited + min(wait, cap), min(wait * factor, cap)
    return tries


def _seconds(value: object) -> float:
    return parse_duration(f"{value}s" if str(value).isdecimal() else value).total_seconds()


def _checksum(value: object) -> str:
    """The same for a value however it is quoted, folded or ordered."""
    return _crc(_spelt(value))


@lru_cache(maxsize=256)
def _crc(text: str) -> str:
    return f"{zlib.crc32(' '.join(text.split()).encode()) & 0xFFFF:04x}"


def _spelt(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}({_spelt(value[key])})" for key in sorted(value))
    return str(value)
