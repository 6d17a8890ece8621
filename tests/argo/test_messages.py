"""The retry expression against the verdicts, on what Argo's real controller said of each ending.

`python -m tests.argo.messages` records those again.
"""

import pytest

import bide
from bide.adapter.pastes import observe_line
from bide_argo.hardening.expression import free_retries
from bide_argo.why.messages import read_failure
from tests.argo.expressions import POLICY, argos_message, exit_code_of, retries_for
from tests.argo.messages import recorded

ENDINGS = recorded()
FAILED = [name for name, each in ENDINGS.items() if each["phase"] in ("Failed", "Error")]
ALL, FEW = POLICY.resubmits, POLICY.unknown_resubmits

# Where Argo's message cannot tell: the expression's retries, and an ending that reads the same.
LOOK_ALIKES = {
    # Argo sees only the exit of a pod that is on its way out, and none of its conditions.
    "evicted-seen": (FEW, "exit-143"),
    "evicted-set-seen": (FEW, None),
    "evicted-with-logs-seen": (FEW, None),
    "preempted-seen": (FEW, "exit-143"),
    "evicted-answers-1-seen": (0, "exit-1"),
    # It passes over an init container's 137, and names the next container that waits.
    "evicted-in-init-seen": (FEW, "exit-137-in-init"),
    "evicted-while-pulling-init-seen": (FEW, None),
    "oom-users-init": (FEW, "exit-137-in-init"),
    # Once the pod is gone, it cannot say who deleted it.
    "deleted": (ALL, "evicted"),
    "deleted-by-force": (ALL, "evicted"),
    # A pattern cannot tell that one number in a message is larger than another.
    "rejected-too-large": (ALL, None),
}
WITHOUT_A_POD = {
    "look-up-429": "pull-throttled",
    "look-up-503": "registry-down",
    "look-up-403": "image-forbidden",
    "look-up-missing": "image-missing",
    "webhook-absent": "api-unavailable",
    "webhook-slow": "api-unavailable",
    "quota-uncounted": "quota-unsettled",
    "quota-needs-limits": "spec-refused",
    "pod-security": "policy-refused",
}


def diagnose_message(message, phase="Error"):
    """What `bide why` and `bide explain` make of a step's message alone."""
    return bide.diagnose(read_failure(message, phase) or observe_line(message))


def granted(name):
    return retries_for(ENDINGS[name]["message"], exit_code=ENDINGS[name]["exitCode"])


def owed(name):
    """The retries that the verdict calls for. With no pod, a long wait can only be retries."""
    if pod := ENDINGS[name]["pod"]:
        return free_retries(bide.diagnose(*bide.observe(pod)).cause, POLICY)
    cause = diagnose_message(ENDINGS[name]["message"]).cause
    return ALL if cause.wait in ("pull_grace", "api_wait", "quota_wait") else 0


@pytest.mark.parametrize("name", [name for name in FAILED if name not in LOOK_ALIKES])
def test_the_expression_grants_what_the_verdict_does(name):
    assert granted(name) == owed(name)


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_each_known_disagreement_is_one(name):
    retries, twin = LOOK_ALIKES[name]

    assert granted(name) == retries != owed(name)
    assert ENDINGS[twin or name]["message"] == ENDINGS[name]["message"]


def test_argo_fails_every_step_but_those_that_finished_or_that_it_starts_again():
    assert {name: ENDINGS[name]["phase"] for name in ENDINGS.keys() - FAILED} == {
        "evicted-answers-0-seen": "Succeeded",
        "evicted-in-init": "Pending",
        "evicted-unscheduled": "Pending",
        "evicted-while-pulling": "Pending",
        "evicted-while-pulling-init": "Pending",
    }


def test_the_model_of_argos_message_gives_the_real_one():
    for name in set(FAILED) - WITHOUT_A_POD.keys() - {"evicted-set-seen"}:
        ending = ENDINGS[name]
        if ending["message"] != "pod deleted":
            assert ending["message"].startswith(argos_message(ending["pod"]["status"]))
            assert ending["exitCode"] == exit_code_of(ending["pod"]["status"])


def test_a_fault_that_leaves_no_pod_is_named():
    messages = {name: each["message"] for name, each in ENDINGS.items() if not each["pod"]}

    assert {name: diagnose_message(x).cause.name for name, x in messages.items()} == WITHOUT_A_POD


def test_a_look_up_is_judged_by_the_registrys_answer_and_its_hint_gives_the_way_out():
    message = ENDINGS["look-up-missing"]["message"].replace("busybox", "toomanyrequests")
    found = diagnose_message(message)

    assert (found.cause.name, retries_for(message)) == ("image-missing", 0)
    assert "MANIFEST_UNKNOWN" in found.evidence
    assert "Give the container a command" in found.hint


@pytest.mark.parametrize(
    ("answer", "cause", "retries"),
    [
        ("GET https://r/v2/a/manifests/1: TOOMANYREQUESTS: Rate exceeded", "pull-throttled", ALL),
        ("GET https://r/v2/a/manifests/1: UNAVAILABLE: service unavailable", "registry-down", ALL),
        ("GET https://r/v2/a: UNAUTHORIZED: authentication required", "registry-unauthorized", 0),
        ("GET https://r/v2/a: NAME_UNKNOWN: no repository", "image-missing", 0),
    ],
)
def test_a_registrys_own_error_codes_are_read(answer, cause, retries):
    message = ENDINGS["look-up-missing"]["message"].partition("GET ")[0] + answer

    assert (diagnose_message(message).cause.name, retries_for(message)) == (cause, retries)


def test_an_application_cannot_pass_for_a_look_up():
    message = f"main: Error (exit code 1): {ENDINGS['look-up-429']['message']}"

    assert diagnose_message(message, "Failed").cause.name == "exited"


def test_a_helpers_message_alone_gives_the_cause_that_its_pod_does():
    for name in (name for name in FAILED if name.startswith(("load-", "save-", "injected-v"))):
        from_pod = bide.diagnose(*bide.observe(ENDINGS[name]["pod"]))

        assert diagnose_message(ENDINGS[name]["message"]).cause is from_pod.cause, name
