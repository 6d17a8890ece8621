"""What the first release stored opens whole."""

import json
from datetime import timedelta

import msgspec
import pytest

from bide import Policy
from bide.kube.kinds import ConfigMap
from bide.plugins import installed_plugins
from bide.runner import Runner
from bide.runner.record import read_record
from bide.verdicts.clocks import Clocks
from bide.verdicts.mark import read_mark
from bide.verdicts.objects import Pod
from bide.watcher.ledger import entry_in
from bide_flyte.connector_service.ticket import Ticket
from bide_flyte.contract import Report
from tests.release.outputs import frozen
from tests.runner.helpers import until

PULLING = "pull-throttled registry.example.com/team/app:1.0"
TRACEBACK = (
    'Traceback (most recent call last):\n  File "task.py", line 7, in train\n'
    "ValueError: é is no number"
)


def read_back(opened, stored):
    """The value that `opened` has for each field of `stored`. Fields added since are left out."""
    if isinstance(opened, msgspec.Struct):
        return {name: read_back(getattr(opened, name), each) for name, each in stored.items()}
    return opened


def test_a_policy():
    stored = frozen("policy.json")

    assert Policy.from_json(stored["empty"]).given == {}
    assert Policy.from_json(stored["full"]).given == {
        "fail_grace": timedelta(seconds=45),
        "config_grace": timedelta(minutes=7),
        "pull_grace": timedelta(minutes=90),
        "start_wait": timedelta(hours=2),
        "node_wait": timedelta(hours=3),
        "capacity_wait": timedelta(hours=12),
        "quota_wait": timedelta(hours=48),
        "api_wait": timedelta(minutes=10),
        "unknown_wait": timedelta(seconds=1.5),
        "resubmits": 4,
        "unknown_resubmits": 0,
    }


def test_a_policy_that_gave_no_option_has_the_same_defaults():
    policy = Policy.from_json(frozen("policy.json")["empty"])
    defaults = Policy(
        fail_grace="35s",
        config_grace="5m",
        pull_grace="30m",
        start_wait="1h",
        node_wait="1h",
        capacity_wait="24h",
        quota_wait="24h",
        api_wait="24h",
        unknown_wait="30m",
        resubmits=10,
        unknown_resubmits=2,
    ).given

    assert {name: getattr(policy, name) for name in defaults} == defaults


@pytest.mark.parametrize(
    ("name", "opening"), [("waits", "bide: pull-throttled: "), ("ended", "bide: image-missing: ")]
)
def test_the_verdict_on_a_pod(name, opening):
    pod = frozen("verdict.json")[name]
    stored = json.loads(pod["metadata"]["annotations"]["bide/verdict"])

    mark = read_mark(msgspec.convert(pod, Pod))

    assert read_back(mark, stored) == stored
    assert mark.verdict.message == f"{opening}{stored['evidence']}. {stored['hint']}"


def test_the_ledger_of_a_task_that_was_replaced_twice():
    sample = frozen("ledger.json")
    data = sample["configmap"]["data"]
    [stored] = map(json.loads, data.values())
    replaced, latest = (msgspec.convert(sample[name], Pod) for name in ("replaced", "next"))
    task = installed_plugins().hook.bide_recognise(pod=latest)

    entry = entry_in({sample["configmap"]["metadata"]["name"]: data}, latest, task)

    assert read_back(entry, stored) == stored
    before, after = (entry.history_of(pod, Clocks()) for pod in (replaced, latest))
    assert before.spent == {"resubmits": 1}
    assert after.spent == {"resubmits": 2}
    assert before.served == {PULLING: stored["served_earlier"][PULLING]}
    assert after.served == {PULLING: stored["served"][PULLING]}


@pytest.mark.parametrize(
    ("name", "summary"),
    [
        ("queued", ("queued", "quota-full", None, 0, 1, None, "")),
        ("resubmitted", ("starting", "pull-throttled", "-1", 1, None, None, "")),
        ("leaving", ("starting", "pod-ending", "-0", 0, None, None, "")),
        ("failed", ("failed", "exited", "-0", 0, None, 3, "the input is empty")),
    ],
)
def test_an_attempt_record(name, summary):
    stored = frozen("attempts.json")[name]
    request, state = (json.loads(stored["data"][key]) for key in ("request", "state"))

    record = read_record(msgspec.convert(stored, ConfigMap))

    assert read_back(record.request, request) == request
    assert read_back(record.state, state) == state
    assert record.manifest == stored["data"].get("manifest", "")
    attempt = record.attempt()
    assert summary == (
        attempt.phase,
        attempt.verdict.cause,
        attempt.pod and attempt.pod.removeprefix(stored["metadata"]["name"]),
        attempt.resubmits,
        attempt.place,
        attempt.exit_code,
        attempt.termination_message,
    )


async def test_a_runner_finds_old_attempts_by_their_keys_and_carries_on(bare_sandbox, stage):
    stored = {name: frozen("attempts.json")[name] for name in ("failed", "queued")}
    for each in stored.values():
        metadata = {key: each["metadata"][key] for key in ("name", "labels")}
        stage.api.create(each | {"metadata": metadata}, stage.name)
    other = {"spec": {"containers": [{"name": "main", "image": "example.com/other:1"}]}}

    async with Runner.start(stage.name, kubeconfig=bare_sandbox.kubeconfig) as runner:
        failed = await runner.submit("fails", other, namespace=stage.name)
        queued = await runner.submit("queues", other, namespace=stage.name)
        pod = await until(lambda: stage.get(f"{queued.name}-0"))

    assert [failed.name, queued.name] == [each["metadata"]["name"] for each in stored.values()]
    assert (failed.phase, failed.exit_code) == ("failed", 3)
    [container] = pod["spec"]["containers"]
    assert container["image"] == "example.com/task:1"
    assert container["resources"] == {"requests": {"cpu": "1"}}


@pytest.mark.parametrize("name", ["accepted", "refused"])
def test_flytes_resource_meta(name):
    text = frozen("resource-meta.json")[name]
    stored = {"namespace": "", "name": "", "owner": "", "outputs": False, "refused": ""}
    stored |= json.loads(text)

    assert read_back(Ticket.decode(text.encode()), stored) == stored


@pytest.mark.parametrize("kind", ["final", "recoverable", "system"])
def test_flytekits_error(kind):
    report = Report.decode(frozen("flytekit-error.json")[kind])

    assert (report.kind, report.text) == (kind, TRACEBACK)


def test_flytekits_error_that_was_cut_to_fit():
    report = Report.decode(frozen("flytekit-error.json")["cut"])

    gap = "\n    [... cut to fit; the whole text is in the attempt's error.pb ...]\n"
    assert (report.kind, report.text) == ("final", "a" * 13 + gap + "z" * 13)
