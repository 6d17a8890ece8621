"""Models of what Argo says of a failed pod, and of how it evaluates bide's retry expression."""

import re

from bide import Policy
from bide_argo.hardening.expression import platform_fault

POLICY = Policy(resubmits=2, unknown_resubmits=1)

_TOKEN = re.compile(
    r'lastRetry\.\w+ (?:matches `[^`]*`|startsWith "[^"]*"|in \[[^]]*\])|\d+|&&|[!?:()+]|\S'
)


def retries_for(message, policy=POLICY, exit_code="-1", **options):
    """The number that the expression compares with the retries so far."""
    expression = platform_fault(policy, **options).removeprefix("asInt(retries) < ")
    tokens = _TOKEN.findall(expression)[::-1]

    def takes(token):
        return bool(tokens) and tokens[-1] == token and tokens.pop()

    def choice():
        value = term()
        while takes("&&"):
            value &= term()
        if not takes("?"):
            return value
        then, colon, otherwise = choice(), takes(":"), choice()
        assert colon
        return then if value else otherwise

    def term():
        if takes("!"):
            return not term()
        if takes("("):
            value = choice()
            assert takes(")")
            return value
        token = tokens.pop()
        return int(token) if token.isdecimal() else _holds(token, message, exit_code)

    granted = choice()
    assert not tokens
    return granted


def _holds(comparison, message, exit_code):
    field, operator, operand = comparison.split(" ", 2)
    value = {"lastRetry.message": message, "lastRetry.exitCode": exit_code}[field]
    if operator == "matches":  # RE2's $ is the very end
        return bool(re.search(operand[1:-1].replace("$", r"\Z"), value, re.ASCII))
    return f'"{value}"' in operand if operator == "in" else value.startswith(operand[1:-1])


def exit_code_of(status):
    """Argo's `lastRetry.exitCode`."""
    states = (x["state"] for x in status.get("containerStatuses", ()) if x["name"] == "main")
    return str(next(states, {}).get("terminated", {}).get("exitCode", -1))


def argos_message(status):
    """Argo's `lastRetry.message`, up to where it would name the pod."""
    if status.get("message"):
        return status["message"]
    order = {"main": 0, "wait": 1}
    regular = sorted(status.get("containerStatuses", ()), key=lambda x: order.get(x["name"], 2))
    statuses = [*status.get("initContainerStatuses", ()), *regular]
    for name, state in ((each["name"], each["state"]) for each in statuses):
        if (waiting := state.get("waiting")) is not None:
            why = f"{waiting.get('reason', '')}: {waiting.get('message', '')}"
            return f"Pod failed before {name} container starts due to {why}"
        end = state.get("terminated", {})
        passed_over = (0,) if name in ("init", "main", "wait") else (0, 137, 143)
        if end.get("exitCode", 0) not in passed_over:
            said = f": {end['message']}" if end.get("message") else ""
            return f"{name}: {end.get('reason', '')} (exit code {end['exitCode']}){said}"
    return "pod failed: " if statuses else "can't find failed message for pod "
