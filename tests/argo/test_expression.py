"""The retry expression against the core's rules: first as a model, then on the real controller."""

import json
import re
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bide
from bide import Policy
from bide.adapter import INJECTED, Diagnosis, History, decide
from bide.verdicts.causes import CAUSES
from bide.verdicts.rules.endings import KUBELET_ENDINGS
from bide.verdicts.rules.wording import first_match
from bide_argo.hardening.expression import QUOTA_REFUSED, free_retries, platform_fault
from tests.argo.expressions import POLICY, argos_message, exit_code_of, retries_for
from tests.argo.helpers import pod, workflow
from tests.argo.messages import recorded
from tests.argo.runs import pod_nodes, submit_hardened

# Where the core reads more than Argo puts in a message: case -> the expression's retries.
UNSEEN = {
    # The pod's conditions and Events tell a drain from a kill. Once it is gone, Argo can too.
    "disruption-taint-manager": 1,
    "disruption-eviction-api": 1,
    "preempted-event-only": 1,
    "evicted-by-api": 1,
    "preempted": 1,
    "preempted-gang-killed-after-grace": 1,
    "spot-disruption-137": 1,
    "karpenter-consolidates-worker": 1,
    # A virtual node's message is its cloud's, and only `status.reason` says so.
    "virtual-node-size-unavailable": 0,
    # The application failed for want of its mesh's proxy, and Argo names only the application.
    "argo-istio-proxy-never-ready": 0,
    # A resource template's executor is called main, so its words stand where an application's can.
    "argo-resource-step-api-timeout": 0,
    # Only an Event says that the GPU failed under the application.
    "gpu-xid-79-event": 0,
    # A pattern cannot tell that one number in a message is larger than another.
    "trap-outofcpu-larger-than-node": 2,
    "kubelet-out-of-cpu": 2,
}


def cause_on_argo(status):
    """The cause, were this the status of a step's pod."""
    spec = {
        kind: [{"name": each["name"]} for each in status.get(f"{kind[:-1]}Statuses", ())]
        for kind in ("initContainers", "containers")
    }
    meta = {"name": "step", "labels": {"workflows.argoproj.io/workflow": "flow"}}
    step = {"kind": "Pod", "metadata": meta, "spec": spec, "status": status}
    return bide.diagnose(*bide.observe(step)).cause


def ended_cases():
    for path in sorted((Path(__file__).parents[1] / "cases").glob("*.jsonl")):
        for case in map(json.loads, path.read_text().splitlines()):
            for each in case["input"].get("items", [case["input"]]):
                if each.get("kind") == "Pod" and each["status"].get("phase") == "Failed":
                    (observation,) = bide.observe(case["input"])
                    granted = free_retries(bide.diagnose(observation).cause, POLICY)
                    yield case["id"], (each["status"], UNSEEN.get(case["id"], granted))


CASES = dict(ended_cases())


def retries_after(status):
    return retries_for(argos_message(status), exit_code=exit_code_of(status))


def test_there_are_cases_of_each_kind():
    assert {granted for _, granted in CASES.values()} == {0, 1, 2}
    assert UNSEEN.keys() <= CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_the_expression_grants_what_the_core_does(name):
    status, granted = CASES[name]
    assert retries_after(status) == granted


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
    st.sampled_from(["main: Error (exit code 1): ", "main: OOMKilled (exit code 137): ", "bide: "]),
    st.sampled_from(["", "\n", "x\n"]),
)
def test_neither_an_application_nor_bide_earns_a_retry_by_its_words(words, speaker, gap):
    assert retries_for(speaker + gap + words) == 0


@pytest.mark.parametrize("speaker", ["main", "fetch", "waiter", "my-istio-proxy"])
@pytest.mark.parametrize(
    "words",
    [
        "503 Service Unavailable",
        "x\ninit: Error (exit code 64): 429 Too Many Requests",
        "x\nfailed to look-up entrypoint: 429 Too Many Requests",
        "x: StartError (exit code 128): connection refused",
        "bide: node-slow: x",
    ],
)
def test_a_helpers_words_count_for_nothing_from_a_container_of_the_users(speaker, words):
    assert retries_for(f"{speaker}: Error (exit code 1): {words}") == 0


@pytest.mark.parametrize("name", ["EOF", "429", "toomanyrequests", "slowdown.csv", "timeout"])
def test_the_name_of_a_missing_file_earns_nothing(name):
    message = f"wait: Error (exit code 64): open /tmp/{name}: no such file or directory"
    assert retries_for(message, exit_code="0") == 0


@pytest.mark.parametrize(
    "said",
    [
        "Pod was rejected: Pod was rejected as the node is shutting down.",
        "Pod was rejected: Node has reached its volume attachment limit, rejecting pod",
        "Pod was rejected: Update plugin resources failed due to x, which is unexpected.",
        "Pod Update plugin resources failed due to x, which is unexpected.",
        "Pod was rejected: Kubelet cannot get node info.",
    ],
)
def test_a_node_that_turns_the_pod_away_costs_the_user_nothing(said):
    assert retries_for(said) == POLICY.resubmits


@pytest.mark.parametrize("cause", CAUSES.values(), ids=CAUSES)
def test_a_pod_that_the_watcher_ends_is_retried_as_its_verdict_says(cause):
    def granted(spent):
        history = History(since=0.0, spent=dict.fromkeys(("resubmits", "unknown_resubmits"), spent))
        return retries_for(decide(Diagnosis(cause, "what showed it"), POLICY, history, 1e9).message)

    assert (granted(spent=0), granted(spent=9)) == (free_retries(cause, POLICY), 0)


HELPERS_WORDS = [
    "artifact a failed to load: failed to get file: Rate exceeded",
    "artifact a failed to load: new bucket reader: googleapi: Error 503: Backend Error",
    "artifact a failed to load: unable to download blob b: RESPONSE 503: The server is busy.",
    'artifact a failed to load: Get "https://s/a": dial tcp 192.0.2.1:443: i/o timeout',
    'artifact a failed to load: Get "https://s/a": net/http: TLS handshake timeout',
    'artifact a failed to load: Get "https://s/a": dial tcp: lookup s: no such host',
    'artifact a failed to load: Get "https://s/a": x509: certificate signed by unknown authority',
    "artifact a failed to load: unexpected EOF",
    "artifact a failed to load: write /argo/inputs/a.tmp: no space left on device",
    "artifact a failed to load: The provided token has expired.",
    "artifact a failed to load: The specified bucket does not exist",
    "artifact a failed to load: authentication required",
    "artifact a failed to load: repository not found",
    "failed to put file: read tcp 192.0.2.1:1->192.0.2.2:443: read: connection reset by peer",
    "failed to put file: 502 Bad Gateway",
    "iptables v1.8.7: unable to initialize table 'nat'",
    "failed to put file: Access Denied.",
    "failed to put file: something new",
    "something new",
    "",
]


@pytest.mark.parametrize("said", HELPERS_WORDS)
@pytest.mark.parametrize(
    ("helper", "worked"),
    [("init", False), ("istio-init", False), ("wait", True), ("gke-gcsfuse-sidecar", True)],
)
def test_a_helpers_exit_is_retried_as_the_core_judges_it(helper, worked, said):
    ended = {"name": helper, "state": {"terminated": {"exitCode": 1, "reason": "Error"}}}
    ended["state"]["terminated"]["message"] = said
    state = {"terminated": {"exitCode": 0}} if worked else {"waiting": {}}
    main = {"name": "main", "state": state}
    status = {"phase": "Failed", "containerStatuses": [main] + [ended] * worked}
    status["initContainerStatuses"] = [] if worked else [ended]

    assert retries_after(status) == free_retries(cause_on_argo(status), POLICY)


@pytest.mark.parametrize("name", [each.replace("*", "x") for each in chain(*INJECTED.values())])
def test_every_injected_container_is_known(name):
    assert retries_for(f"{name}: Error (exit code 1): 503 Service Unavailable") == POLICY.resubmits


def test_a_site_can_name_more_but_never_the_main_container():
    def granted(name, *injected):
        return retries_for(f"{name}: Error (exit code 1)", injected=injected)

    assert (granted("mesh-a"), granted("mesh-a", "mesh-*"), granted("a-in", "*in")) == (0, 1, 1)
    assert granted("main", "*in") == granted("mesh", "mesh-*") == 0


def test_the_users_retries_come_on_top_and_only_where_the_platform_pays():
    messages = ("pod deleted", "init: Error (exit code 1)", "init: Error (exit code 1): denied")
    assert [retries_for(each, users="3") for each in messages] == [5, 4, 0]


def test_it_stays_small_and_holds_nothing_that_go_or_argo_would_misread():
    expression = platform_fault(Policy())

    assert len(expression) < 3600
    assert not re.search(r"\(\?<?[=!>]|\\[1-9Z]|[*+?]\+|\{\{|\}\}", expression)


@pytest.mark.parametrize("words", ["", ": epoch 1\n", ": pod deleted", ": 429 Too Many Requests"])
def test_a_killed_container_gets_the_small_budget_whatever_its_log_says(words):
    assert retries_for(f"main: Error (exit code 143){words}") == POLICY.unknown_resubmits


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


def test_the_real_controller_grants_what_the_model_does(argo, lab):
    """No scheduler takes these pods, so the test can end each one as its case did."""
    statuses = {name: status for name, (status, _) in CASES.items()}
    for name, ending in recorded().items():
        if ending["pod"] and ending["pod"]["status"]["phase"] == "Failed":
            statuses[f"recorded-{name}"] = ending["pod"]["status"]
    # Of those that Argo tells alike, one is enough.
    statuses = dict(
        {(argos_message(s), exit_code_of(s)): (n, s) for n, s in statuses.items()}.values()
    )
    namespace = argo.namespace()
    for name in statuses:
        manifest = workflow(pod("work"), name=name, schedulerName="none")
        submit_hardened(argo, namespace, manifest, POLICY)

    def end_pods():
        for each in lab.api.list("pods", namespace, fields="status.phase=Pending"):
            status = statuses[each["metadata"]["labels"]["workflows.argoproj.io/workflow"]]
            kept = ("phase", "reason", "message", "containerStatuses", "initContainerStatuses")
            status = {key: status[key] for key in kept if key in status}
            name = each["metadata"]["name"]
            lab.api.patch("pods", name, namespace, {"status": status}, subresource="status")
        runs = lab.api.list("workflows", namespace)
        return all(run.get("status", {}).get("finishedAt") for run in runs) and runs

    runs = lab.wait_for(end_pods, 600, what="the workflows to end", interval=1)
    attempts = {run["metadata"]["name"]: pod_nodes(run) for run in runs}
    seen = {name: len(nodes) - 1 for name, nodes in attempts.items()}
    assert seen == {name: retries_after(status) for name, status in statuses.items()}
    for name, nodes in attempts.items():
        assert nodes[0].get("message", "").startswith(argos_message(statuses[name]))


@pytest.mark.parametrize(
    ("message", "retries"),
    [
        ("main: OOMKilled (exit code 137)", 15),
        ("train: OOMKilled (exit code 137): its last words", 15),
        ("train: OOMKilled (exit code 137): bide: out-of-memory: ...", 0),
        ("wait: OOMKilled (exit code 137)", 0),
        ("main: Error (exit code 1): main: OOMKilled (exit code 137)", 0),
        ("bide: run-timeout: the task waited 0s and then ran for 1m", 0),
    ],
)
def test_only_the_oom_of_a_container_that_can_grow_is_retried(message, retries):
    assert retries_for(message, users="2", growing=("main", "train")) == retries
    assert retries_for(message, users="2") == 0
