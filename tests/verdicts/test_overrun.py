"""`run_timeout`, as the judge counts it."""

import msgspec
import pytest

from bide import History, Observation, Policy
from bide.verdicts.judge import Judge
from bide.verdicts.objects import Pod
from bide.verdicts.policy import SitePolicy
from tests.builders import T0, exited, pod, running, stamp, waiting


def verdict(made, at, asked=None, limit="60s"):
    judge, seen = (
        Judge(SitePolicy(Policy(run_timeout=limit))),
        Observation(msgspec.convert(made, Pod)),
    )
    return judge.judge(seen, History(asked=asked), T0 + at).verdict


def test_it_counts_from_the_start_of_the_users_container_and_tells_both_times():
    made = pod(running(at=100), phase="Running")

    before, after = verdict(made, 159), verdict(made, 161, asked=T0 - 80)

    assert (before.action, before.deadline) == ("none", T0 + 160)
    assert (after.action, after.cause, after.payer) == ("fail", "run-timeout", "user")
    assert after.evidence == "the task waited 3m and then ran for 1m1s, with run_timeout=1m"


@pytest.mark.parametrize(
    "made",
    [
        pod(waiting("PodInitializing"), init=[running("fetch")]),
        pod(exited(0, "Completed"), running("istio-proxy"), phase="Running"),
        pod(running(), phase="Running", meta={"deletionTimestamp": stamp(T0)}),
    ],
)
def test_nothing_else_counts(made):
    assert verdict(made, 3600).cause != "run-timeout"


def test_it_is_off_by_default():
    assert verdict(pod(running(), phase="Running"), 10**7, limit=0).deadline is None


def test_a_node_whose_clock_is_behind_does_not_shorten_it():
    assert verdict(pod(running(at=-3600), phase="Running"), 30).deadline == T0 + 60
