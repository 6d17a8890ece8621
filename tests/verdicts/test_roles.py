"""Whose a container is, and what follows for its faults. Model-labelled."""

import pytest

from bide import History, PolicyError, observe
from bide.plugins import installed_plugins, judge_of, task_of
from bide.verdicts.policy import SitePolicy
from tests.builders import T0, action_after, cause_of, diagnosis_of, exited, pod, running, waiting

ARGO = {"labels": {"workflows.argoproj.io/workflow": "w"}}
FLYTE = {"labels": {"execution-id": "e", "node-id": "n"}}
LATER = waiting("PodInitializing")
PASSING = (
    "artifact a failed to load: failed to get file: 503 Service Unavailable",
    "failed to get file: Please reduce your request rate.",
    'Get "https://not-found.example.com/denied": dial tcp 192.0.2.1:443: i/o timeout',
    "googleapi: Error 503: Backend Error",
    "We encountered an internal error, please try again.",
    "RESPONSE 503: The server is busy. ERROR CODE: ServerBusy",
)
LASTING = (
    "artifact a failed to load: failed to get file: The specified key does not exist.",
    "timed out waiting for the condition: failed to get file: Access Denied.",
    'artifact "timeout" failed to load: open /data/429/eof: no such file or directory',
    "failed to clone: authentication required",
    "You need to configure artifact storage.",
)


def loading(message, name="init", meta=ARGO):
    return pod(LATER, init=[exited(1, message=message, name=name)], meta=meta, phase="Failed")


def saving(message, main=0):
    return pod(exited(1, message=message, name="wait"), exited(main), meta=ARGO, phase="Failed")


@pytest.mark.parametrize("message", PASSING)
def test_a_helpers_passing_fault_is_the_platforms(message):
    assert cause_of(loading(message)) == "helper-disrupted"
    assert cause_of(loading(message, "flyte-copilot-downloader", FLYTE)) == "helper-disrupted"
    assert cause_of(loading(message, "vault-agent-init", {})) == "helper-disrupted"
    assert cause_of(saving(message)) == "helper-failed"


@pytest.mark.parametrize("message", PASSING)
def test_the_same_words_from_the_users_container_decide_nothing(message):
    assert cause_of(loading(message, "fetch")) == "exited"
    assert cause_of(loading(message, "init", {})) == "exited"
    assert "container main" in diagnosis_of(saving(message, main=1)).evidence
    assert cause_of(saving(message, main=1)) == "exited"


@pytest.mark.parametrize("message", LASTING)
def test_a_helpers_lasting_fault_is_the_users(message):
    for subject in (loading(message), saving(message)):
        found = diagnosis_of(subject)
        assert action_after(found, 0) == "fail"
        assert "is Argo's own" in found.hint


def test_an_unknown_fault_is_not_held_against_the_user():
    assert cause_of(loading("hm")) == cause_of(saving("hm")) == "helper-failed"


def test_a_hint_says_whose_image_is_missing():
    found = diagnosis_of(
        pod(LATER, init=[waiting("ErrImagePull", "manifest unknown", "istio-init")])
    )

    assert found.cause.name == "image-missing"
    assert found.hint.startswith("Container istio-init was injected by Istio")


DONE = exited(0), exited(0, name="wait")
STATES = {
    "the engine loads inputs": ("helper-running", pod(LATER, init=[running("init")], meta=ARGO)),
    "the engine saves outputs": (
        "helper-running",
        pod(exited(0), running("wait"), running("istio-proxy"), meta=ARGO, phase="Running"),
    ),
    "an injected init container": ("helper-starting", pod(LATER, init=[running("linkerd-init")])),
    "a mesh outlives the work": (
        "helper-lingers",
        pod(*DONE, running("istio-proxy"), meta=ARGO, phase="Running"),
    ),
    "a mesh dies beside the work": (
        "running",
        pod(running(), exited(1, name="istio-proxy"), phase="Running"),
    ),
    "the work fails after its mesh has": (
        "helper-failed",
        pod(exited(1, at=9), exited(1, name="istio-proxy", at=5), phase="Failed"),
    ),
    "a mesh fails after the work has": (
        "exited",
        pod(exited(1, at=5), exited(1, name="istio-proxy", at=9), phase="Failed"),
    ),
    "the engine stops a sidecar": (
        "succeeded",
        pod(*DONE, exited(143, name="side"), meta=ARGO, phase="Failed"),
    ),
    "the engine's container is killed": (
        "killed",
        pod(exited(0), exited(137, name="wait"), meta=ARGO, phase="Failed"),
    ),
    "a task that is called as a mesh is": (
        "exited",
        pod(exited(1, message="connection refused", name="istio-proxy"), phase="Failed"),
    ),
}


@pytest.mark.parametrize("state", STATES)
def test_cause(state):
    cause, subject = STATES[state]
    found = diagnosis_of(subject)

    assert found.cause.name == cause
    assert action_after(found, 600) != "fail" or cause == "exited"
    assert action_after(found, 48 * 3600) != "wait"


def test_a_site_names_its_own_injected_containers():
    [seen] = observe(loading("connection refused", "acme-secrets-init"))

    def hint(text):
        judge = judge_of(installed_plugins(), SitePolicy.from_toml(text).beneath('{"resubmits":1}'))
        verdict = judge.judge(seen, History(T0), T0).verdict
        return verdict.action, verdict.hint.partition(",")[0]

    assert hint("")[0] == "fail"
    assert hint('[containers]\ninjected = ["acme-*"]') == (
        "resubmit",
        "Container acme-secrets-init was injected by the platform",
    )


@pytest.mark.parametrize(
    "table", ['injected = "a"', 'injected = ["*"]', "injected = [1]", 'inject = ["a"]']
)
def test_a_mistake_in_the_list_is_named(table):
    with pytest.raises(PolicyError, match=r"\[containers\]"):
        SitePolicy.from_toml(f"[containers]\n{table}")


def test_argos_containers_are_told_apart_in_a_pod_that_has_only_statuses():
    pasted = pod(running(name="wait"), running(), init=[exited(0, name="init")], meta=ARGO)
    del pasted["spec"]
    task = task_of(installed_plugins(), observe(pasted)[0].pod)
    assert (task.main, task.helpers) == (("main",), ("init", "wait"))
