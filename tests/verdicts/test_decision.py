"""Deciding, and the clocks that it goes by."""

import pytest

import bide
from bide import Action, Cause, Diagnosis, History, Policy, decide
from bide.plugins import load_plugins, rules_of
from bide.verdicts import causes
from bide.verdicts.clocks import Clocks, SharedClocks
from bide.verdicts.judge import Judge
from bide.verdicts.policy import SitePolicy
from tests.builders import T0, pod, waiting

MISSING = Diagnosis(causes.IMAGE_MISSING, "no such image", "Fix it.", subject="app:1")
THROTTLED = Diagnosis(causes.PULL_THROTTLED, "429", subject="app:1")


def parsed(**fields):
    return bide.observe(pod(waiting("Odd"), **fields))[0].pod


def of_run(run, secrets=()):
    owner = {"ownerReferences": [{"uid": run, "controller": True}]}
    return parsed(meta=owner, spec={"imagePullSecrets": [{"name": name} for name in secrets]})


def test_a_wait_ends_exactly_at_its_deadline():
    before, at = (decide(MISSING, Policy(), History(T0), T0 + t) for t in (34.999, 35))

    assert (before.action, before.payer, before.deadline) == ("wait", "nobody", T0 + 35)
    assert (at.action, at.payer, at.deadline) == ("fail", "user", T0 + 35)
    assert (
        at.message
        == "bide: image-missing: no such image. Fix it. This has outlasted fail_grace=35s."
    )


@pytest.mark.parametrize(
    ("cause", "spent", "action"),
    [
        (causes.EVICTED, {"resubmits": 9, "unknown_resubmits": 2}, "resubmit"),
        (causes.EVICTED, {"resubmits": 10}, "fail"),
        (causes.KILLED, {"resubmits": 10, "unknown_resubmits": 1}, "resubmit"),
        (causes.KILLED, {"unknown_resubmits": 2}, "fail"),
    ],
)
def test_each_budget_is_bounded_and_its_own(cause, spent, action):
    assert decide(Diagnosis(cause, "gone"), Policy(), History(spent=spent), T0).action == action


def test_a_gated_pod_is_left_alone_for_ever():
    verdict = decide(Diagnosis(causes.GATED, "held"), Policy(), History(T0), T0 + 10**8)
    assert (verdict.action, verdict.deadline) == ("wait", None)


def test_a_clock_runs_only_while_its_own_trouble_lasts():
    subject = parsed()
    clocks = Clocks().after(MISSING, subject, T0).after(THROTTLED, subject, T0 + 20)
    assert clocks.start_of(THROTTLED, subject, T0 + 500) == T0 + 20

    clocks = clocks.after(MISSING, subject, T0 + 1000)
    assert clocks.start_of(MISSING, subject, T0 + 1000) == T0 + 980


def test_a_new_try_does_not_touch_the_clock():
    clocks = Clocks().after(THROTTLED, parsed(), T0)
    assert clocks.after(Diagnosis(causes.STARTING, "pulling"), parsed(), T0 + 10) == clocks


@pytest.mark.parametrize(("claimed", "believed"), [(-3600, 0), (5, 5), (3600, 10)])
def test_a_nodes_wrong_clock_cannot_leave_the_pods_life(claimed, believed):
    seen = Diagnosis(causes.IMAGE_MISSING, "no", since=T0 + claimed)
    assert Clocks().after(seen, parsed(), T0 + 10).since == T0 + believed


def test_a_time_is_shared_only_within_a_run_an_image_a_cause_and_its_secrets():
    shared, later = SharedClocks(), T0 + 50
    shared.report(of_run("a"), "image-missing app:1", T0, T0)

    assert shared.report(of_run("a"), "image-missing app:1", later, later) == T0
    assert shared.report(of_run("b"), "image-missing app:1", later, later) == later
    assert shared.report(of_run("a"), "image-missing app:2", later, later) == later
    assert shared.report(of_run("a"), "image-forbidden app:1", later, later) == later
    assert shared.report(of_run("a", ["s"]), "image-missing app:1", later, later) == later


def test_a_shared_time_lapses_when_the_image_turns_up_or_nobody_repeats_it():
    shared = SharedClocks()
    shared.report(of_run("a"), "image-missing app:1", T0, T0)
    shared.withdraw(of_run("a"), "app:1")

    assert shared.report(of_run("a"), "image-missing app:1", T0 + 50, T0 + 50) == T0 + 50
    assert shared.report(of_run("a"), "image-missing app:1", T0 + 5000, T0 + 5000) == T0 + 5000


def test_a_sites_rule_is_asked_first_and_may_pass():
    licence = Cause("no-licence", "The licence server is full.", Action.FAIL, wait="quota_wait")

    class Site:
        @bide.hookimpl
        def bide_diagnose(self, observation):
            return Diagnosis(licence, "full") if observation.pod.metadata.name == "cad" else None

    plugins = load_plugins(Site())
    ours, other = bide.observe(pod(waiting("Odd"), meta={"name": "cad"}), pod(waiting("Odd")))

    assert bide.diagnose(ours, plugins).cause is licence
    assert bide.diagnose(other, plugins).cause is causes.CONTAINER_STUCK


class _Plain:
    @bide.hookimpl
    def bide_diagnose(self, observation):
        return THROTTLED


class _Blind:
    @bide.hookimpl(tryfirst=True)
    def bide_diagnose(self):
        return MISSING


class _Wrapping:
    @bide.hookimpl(wrapper=True)
    def bide_diagnose(self, observation):
        return MISSING if (yield) is THROTTLED else None


@pytest.mark.parametrize("sites", [[], [_Plain], [_Blind, _Plain], [_Wrapping, _Plain]])
def test_rules_asked_one_by_one_answer_as_the_hook_does(sites):
    plugins = load_plugins(*(site() for site in sites))
    (seen,) = bide.observe(pod(waiting("Odd")))

    first, _ = Judge(SitePolicy(), rules_of(plugins)).diagnose(seen)

    assert first == bide.diagnose(seen, plugins)


def test_a_cause_must_name_a_wait_of_the_policy():
    with pytest.raises(bide.PolicyError, match="'resubmits' is not a wait"):
        Cause("odd", "", wait="resubmits")
