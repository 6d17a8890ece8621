"""The retry expression against the core's rules: first as a model, then on the real controller."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bide
from bide import Policy
from bide.verdicts.rules.endings import KUBELET_ENDINGS
from bide.verdicts.rules.wording import first_match
from bide_argo.hardening.expression import QUOTA_REFUSED, free_retries, platform_fault
from tests.argo.helpers import pod, workflow
from tests.argo.runs import pod_nodes, submit_hardened

POLICY = Policy(resubmits=2, unknown_resubmits=1)
# Where the core reads more than Argo puts in a message: case -> the expression's retries.
UNSEEN = {
    # The pod's conditions and Events tell a drain from a kill. Once it is gone, Argo can too.
    "disruption-taint-manager": 1,
    "disruption-eviction-api": 1,
    "preempted-event-only": 1,
    "evicted-by-api": 1,
    "preempted": 1,
    # A pattern cannot tell that one number in a message is larger than another.
    "trap-outofcpu-larger-than-node": 2,
    "kubelet-out-of-cpu": 2,
    # The runtime's words stand where an application's can.
    "start-runtime-flake": 0,
}


def ended_cases():
    for path in sorted((Path(__file__).parents[1] / "cases").glob("*.jsonl")):
        for case in map(json.loads, path.read_text().splitlines()):
            for each in case["input"].get("items", [case["input"]]):
                if each.get("kind") == "Pod" and each["status"].get("phase") == "Failed":
                    (observation,) = bide.observe(case["input"])
                    granted = free_retries(bide.diagnose(observation).cause, POLICY)
                    yield case["id"], (each["status"], UNSEEN.get(case["id"], granted))


CASES = dict(ended_cases())


def retries_for(message, policy=POLICY):
    """A model of the expression, which is a chain of `matches ... ? n :`."""
    for pattern, count in re.findall(r"matches `([^`]*)` \? (\d+)", platform_fault(policy)):
        if re.search(pattern.replace("$", r"\Z"), message):  # RE2's $ is the very end
            return int(count)
    return 0


def argos_message(status):
    if status.get("message"):
        return status["message"]
    statuses = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    name, end = next(
        (each["name"], end)
        for each in statuses
        if (end := each["state"].get("terminated", {})).get("exitCode")
    )
    said = f": {end['message']}" if end.get("message") else ""
    return f"{name}: {end['reason']} (exit code {end['exitCode']}){said}"


def test_there_are_cases_of_each_kind():
    assert {granted for _, granted in CASES.values()} == {0, 1, 2}
    assert UNSEEN.keys() <= CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_the_expression_grants_what_the_core_does(name):
    status, granted = CASES[name]
    assert retries_for(argos_message(status)) == granted


kubelet_words = st.sampled_from(KUBELET_ENDINGS).flatmap(
    lambda row: st.from_regex(
        row.pattern, alphabet=st.characters(min_codepoint=32, max_codepoint=126)
    )
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(kubelet_words, st.integers(0, 2), st.integers(0, 2))
def test_it_agrees_with_every_row_of_the_table(message, resubmits, unknown):
    policy = Policy(resubmits=resubmits, unknown_resubmits=unknown)
    cause = first_match(KUBELET_ENDINGS, message).cause
    assert retries_for(message, policy) == free_retries(cause, policy)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    kubelet_words | st.sampled_from(["pod deleted", "main: Unknown (exit code 255)"]),
    st.sampled_from(["main: Error (exit code 1): ", "main: Error (exit code 143): ", "bide: "]),
    st.sampled_from(["", "\n", "x\n"]),
)
def test_neither_an_application_nor_bide_earns_a_retry_by_its_words(words, speaker, gap):
    assert retries_for(speaker + gap + words) == 0


def test_a_deleted_pod_has_the_platforms_whole_budget():
    assert retries_for("pod deleted") == POLICY.resubmits


FORBIDDEN = 'Error from server (Forbidden): error when creating "/tmp/manifest.yaml": '


@pytest.mark.parametrize(
    ("said", "waits"),
    [
        (FORBIDDEN + 'jobs.batch "j" is forbidden: exceeded quota: q, requested: pods=1', True),
        (FORBIDDEN + 'pods "" is forbidden: status unknown for quota: q, resources: pods', True),
        (FORBIDDEN + 'admission webhook "w" denied the request: team exceeded quota', True),
        (FORBIDDEN + 'pods "p" is forbidden: failed quota: q: must specify limits.cpu', False),
        (FORBIDDEN + 'jobs.batch is forbidden: User "u" cannot create resource "jobs"', False),
        ('The Job "x" is invalid: pods "p" is forbidden: exceeded quota: q', False),
    ],
)
def test_only_a_refusal_by_quota_repeats_a_create(said, waits):
    pattern = QUOTA_REFUSED.split("`")[1]
    assert bool(re.search(pattern, f"main: Error (exit code 64): no more retries {said}")) is waits
    cause = bide.diagnose(*bide.observe({"kind": "Status", "code": 403, "message": said})).cause
    assert (cause.wait == "quota_wait") is waits


def test_the_real_controller_grants_what_the_core_does(argo, lab):
    """No scheduler takes these pods, so the test can end each one as its case did."""
    namespace = argo.namespace()
    for name in CASES:
        manifest = workflow(pod("work"), name=name, schedulerName="none")
        submit_hardened(argo, namespace, manifest, POLICY)

    def end_pods():
        for each in lab.api.list("pods", namespace, fields="status.phase=Pending"):
            status = CASES[each["metadata"]["labels"]["workflows.argoproj.io/workflow"]][0]
            kept = ("phase", "reason", "message", "containerStatuses", "initContainerStatuses")
            status = {key: status[key] for key in kept if key in status}
            name = each["metadata"]["name"]
            lab.api.patch("pods", name, namespace, {"status": status}, subresource="status")
        runs = lab.api.list("workflows", namespace)
        return all(run.get("status", {}).get("finishedAt") for run in runs) and runs

    runs = lab.wait_for(end_pods, 600, what="the workflows to end", interval=1)
    seen = {run["metadata"]["name"]: len(pod_nodes(run)) - 1 for run in runs}
    assert seen == {name: granted for name, (_, granted) in CASES.items()}
    for run in runs:
        assert pod_nodes(run)[0]["message"] == argos_message(CASES[run["metadata"]["name"]][0])
