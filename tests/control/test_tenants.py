"""No object that a tenant can write stops the server, or reaches another namespace through it."""

import contextlib
import copy
import json
import random
import re

import pytest

from bide_argo.hardening.resources import MANAGER_PREFIX
from tests.builders import IMAGE, stamp
from tests.control.helpers import INVALID
from tests.deploy.helpers import total
from tests.deploy.test_telemetry import get
from tests.faults.proxy import Proxy
from tests.gate.test_gate import free_port
from tests.lab.api import ApiError
from tests.lab.waiting import wait_for
from tests.serving import Serve
from tests.stage import MISSING, THROTTLED, Stage

DEEP = "<deep>"
TIMES = ["0000-01-01T00:00:00Z", "0001-01-01T00:00:01Z", "9999-12-31T23:59:59Z"]
TIMES += [time.replace("Z", ".000000Z") for time in TIMES]
TEXTS = ["", ".", "..", "../../../../healthz", "a%2Fb?c#d", "\x00\x1b[2J\n", "²", "😀" * 70_000]
QUANTITIES = ["0", "1e1002", "1e-1002", "1n", "9" * 80, "8Ei", "1e18"]
NUMBERS = [0, -1, 1, 2**31 - 1, 2**63 - 1]
STORED = [*TEXTS, "null", "[]", '{"x":' + "[" * 20_000 + "]" * 20_000 + "}", '"\\ud800"']
IN_STORED = [None, -1, 1e308, -1e308, 10**400, "", "\ud800", [], {}, {"a": -1e308}, *TEXTS[:7]]
CONFIGMAP = "bide-a-" + "0" * 20
NOW = 1_800_000_000


def ordinary(stage, uid):
    """One valid object of each kind that is watched, with every field that bide reads."""
    at, clocks = stamp(NOW), {"running": "image-missing x", "since": 1.0, "stopped": {"a": 1.0}}
    verdict = {
        "action": "wait",
        "cause": "image-missing",
        "evidence": "",
        "hint": "",
        "deadline": 1,
    }
    marked = {"version": 1, "uid": uid, **verdict, "clocks": clocks, "ended_at": 1.0}
    owner = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "name": "r",
        "uid": stage.run,
    }
    sizes = {"cpu": "1m", "ephemeral-storage": "1"}
    container = {"name": "main", "image": IMAGE, "resources": {"limits": sizes}}
    written = {"manager": "m", "operation": "Update", "apiVersion": "v1", "time": at}
    written |= {"fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {}}}
    ended = {"exitCode": 1, "reason": "Error", "message": "m", "startedAt": at, "finishedAt": at}
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "message": "m",
        "lastTransitionTime": at,
    }
    manifest = {"metadata": {"labels": {}, "annotations": {}}, "spec": {"containers": [container]}}
    request = {"version": 1, "key": "k", "claimant": "c", "policy": "{}", "submitted": 1.0}
    entry = {"version": 1, "pod": "p", "budget": "resubmits", "earlier": {}, "served": {"a": 1.0}}

    def event(kind, reason):
        about = {"kind": kind, "name": "target", "namespace": stage.name, "uid": uid}
        about["fieldPath"] = "spec.containers{main}"
        times = {"firstTimestamp": at, "lastTimestamp": at, "count": 1}
        message = f'Failed to pull image "{IMAGE}": not found'
        return "events", {"involvedObject": about, "reason": reason, "message": message, **times}

    def record(kind, name, **data):
        stored = {key: Stored(value) for key, value in data.items()}
        metadata = {"name": name, "labels": {"bide/record": kind}}
        return "configmaps", {"metadata": metadata, "data": stored}

    annotations = {
        "bide/policy": Stored(version=1, fail_grace="1s"),
        "bide/verdict": Stored(marked),
    }
    annotations |= {"bide/claimant": "c", "workflows.argoproj.io/node-id": "n"}
    pod = {
        "metadata": {"annotations": annotations, "ownerReferences": [owner]},
        "spec": {"nodeName": "node1", "containers": [container], "activeDeadlineSeconds": 600},
        "status": {
            "startTime": at,
            "conditions": [condition],
            "containerStatuses": [{**MISSING, "lastState": {"terminated": ended}}],
        },
    }
    pod["metadata"]["managedFields"] = [written]
    limit = {"type": "Container", "default": sizes}
    return [
        *[("pods", pod)] * 4,
        *[event("Pod", reason) for reason in ("Failed", "Started", "FailedMount")],
        event("Job", "FailedCreate"),
        record("replacements", f"bide-{stage.run}", line=entry),
        *[
            record(
                "attempt", CONFIGMAP, request=request, state={"clocks": clocks}, manifest=manifest
            )
        ]
        * 2,
        ("resourcequotas", {"spec": {"hard": {"pods": "1000", "cpu": "1000"}}}),
        ("limitranges", {"spec": {"limits": [limit]}}),
        ("leases", lease("bide-runner")),
        ("leases", lease("bide-watcher")),
    ]


def lease(name):
    spec = {"holderIdentity": "x@y", "leaseDurationSeconds": 1}
    return {"metadata": {"name": name}, "spec": spec | {"renewTime": "2026-01-01T00:00:00.000000Z"}}


class Stored(dict):
    """JSON that is kept as text, in an annotation or a ConfigMap."""


def made_odd(value, draw, chance, in_stored=False):
    """The value, with some of its leaves exchanged for odd ones of their type."""
    is_odd = draw.random() < chance
    if isinstance(value, Stored):
        return (
            draw.choice(STORED) if is_odd else json.dumps(made_odd({**value}, draw, chance, True))
        )
    if is_odd and in_stored:
        return draw.choice(IN_STORED)
    if value == {} and is_odd:
        return DEEP
    if isinstance(value, dict):
        return {key: made_odd(each, draw, chance, in_stored) for key, each in value.items()}
    if isinstance(value, list):
        return [made_odd(each, draw, chance, in_stored) for each in value]
    if not is_odd:
        return value
    if isinstance(value, int):
        return draw.choice(NUMBERS)
    is_time, is_quantity = re.match(r"\d{4}-\d\d-", value), re.fullmatch(r"\d+m?", value)
    return draw.choice(TIMES if is_time else QUANTITIES if is_quantity else TEXTS)


def send(stage, method, path, body):
    """Whether the API server takes it. Python could not encode the deepest as an object."""
    text = json.dumps(body).replace(f'"{DEEP}"', '{"f:a":' * 3000 + "{}" + "}" * 3000)
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    try:
        stage.api.request(method, path, data=text.encode(), headers={"Content-Type": kind})
    except ApiError:
        return False
    return True


def write(stage, resource, body, number):
    root = "/apis/coordination.k8s.io/v1" if resource == "leases" else "/api/v1"
    path = f"{root}/namespaces/{stage.name}/{resource}"
    name = body.setdefault("metadata", {}).setdefault("name", f"odd-{number}")
    if not send(stage, "POST", path, body):
        return re.fullmatch(r"[-\w]+", name, re.ASCII) and send(
            stage, "PATCH", f"{path}/{name}", body
        )
    if resource == "pods":
        send(stage, "PATCH", f"{path}/{name}/status", {"status": body["status"]})
    return True


@pytest.mark.parametrize("everywhere", [False, True], ids=["-n", "-A"])
@pytest.mark.soak
def test_odd_values_in_every_watched_kind_stop_nothing(
    bare_sandbox, api, stage, label, home, everywhere
):
    other, draw, port = Stage(api), random.Random(12 + everywhere), free_port()
    names = () if everywhere else (stage.name, other.name)
    for each in (stage, other) if everywhere else ():
        label(each.name, "protect")
    flags = ["--gate", f"--connector={free_port()}", f"--metrics={port}", *[home] * everywhere]
    server = Serve(bare_sandbox.kubeconfig, *names, flags=flags)
    objects, accepted = ordinary(stage, stage.pod("target", THROTTLED)), set()
    with server:
        for number in range(300):
            resource, body = objects[number % len(objects)]
            odd = made_odd(body, draw, chance=0.08)
            if write(stage, resource, odd, number) and odd != made_odd(body, draw, chance=0):
                accepted.add(resource)
            if number % 20 == 0:  # a mark counts only on the pod whose UID it has
                mark = made_odd(objects[0][1]["metadata"]["annotations"], draw, chance=0.2)
                path = f"/api/v1/namespaces/{stage.name}/pods/target"
                send(stage, "PATCH", path, {"metadata": {"annotations": mark}})
        other.pod("first", INVALID)
        other.event("BideEnded", "first")
        scraped = get(port, "/metrics").text
    with server:
        other.pod("second", INVALID)
        other.event("BideEnded", "second")
        assert get(port, "/readyz").status_code == 200
    api.delete("namespaces", stage.name)

    assert accepted == {resource for resource, _ in objects}
    problems = {"served_namespace": stage.name, "problem": "passed-over"}
    assert total(scraped, "bide_problems_total", **problems) > 0
    assert total(scraped, "bide_problems_total", problem="restarted") == 0
    assert total(scraped, "bide_problems_total", served_namespace=other.name) == 0


def test_an_object_that_cannot_be_read_is_named_and_its_neighbours_are_served(bare_sandbox, stage):
    uid = stage.pod("typo", INVALID)
    resource, event = copy.deepcopy(ordinary(stage, uid)[4])
    assert write(stage, resource, event | {"firstTimestamp": TIMES[0]}, 1)
    with Serve(bare_sandbox.kubeconfig, stage.name) as server:
        stage.event("BideEnded", "typo")

    assert f"in namespace {stage.name}, events/odd-1 is passed over" in server.log


def test_a_name_in_an_event_leads_to_no_other_namespace(bare_sandbox, api, stage, tmp_path):
    other = Stage(api)
    template = {"restartPolicy": "Never", "containers": [{"name": "main", "image": IMAGE}]}
    job = {"metadata": {"name": "theirs"}, "spec": {"template": {"spec": template}}}
    path, manager = f"/apis/batch/v1/namespaces/{other.name}/jobs", f"{MANAGER_PREFIX}step"
    uid = api.request("POST", path, json=job, params={"fieldManager": manager}).json()["metadata"][
        "uid"
    ]
    stage.pod("step", policy={"quota_wait": "1s"})
    with Proxy(bare_sandbox, tmp_path) as proxy, Serve(proxy.kubeconfig, stage.name):
        climbs = [
            f"../../{other.name}/jobs/theirs",
            f"..%2F..%2F{other.name}%2Fjobs%2Ftheirs",
            "..",
        ]
        for number, name in enumerate([*climbs, "", "own"]):
            about = {
                "kind": "Job",
                "namespace": stage.name,
                "name": name,
                "uid": f"{uid}{number or ''}",
            }
            assert write(
                stage, "events", {"involvedObject": about, "reason": "FailedCreate"}, number
            )
        wait_for(lambda: any(call.path.endswith("/jobs/own") for call in proxy.calls), 30)

    assert {call.path for call in proxy.calls if "/batch/" in call.path} == {
        f"/apis/batch/v1/namespaces/{stage.name}/jobs/own"
    }


def test_a_pod_with_huge_annotations_is_served_and_keeps_them(bare_sandbox, stage):
    note = {"note": "x" * 200_000}
    with Serve(bare_sandbox.kubeconfig, stage.name):
        for engine in ("argo", "flyte"):
            stage.pod(engine, INVALID, engine=engine, meta={"annotations": note})
            stage.event("BideEnded", engine)
            assert stage.get(engine)["metadata"]["annotations"]["note"] == note["note"]


def test_it_starts_though_a_namespace_is_gone_or_terminating(bare_sandbox, api, stage):
    going, gone = Stage(api), f"{stage.name}-gone"
    going.pod("held", meta={"finalizers": ["example.com/hold"]})
    api.delete("namespaces", going.name)
    with Serve(bare_sandbox.kubeconfig, gone, going.name, stage.name, flags=["--gate"]) as server:
        stage.pod("typo", INVALID)
        stage.event("BideEnded", "typo")

        back = Stage(api, gone)
        back.pod("typo", INVALID)
        back.event("BideEnded", "typo")

    assert "does not reach the Gate" not in server.log
    with contextlib.suppress(ApiError):
        api.patch("pods", "held", going.name, {"metadata": {"finalizers": None}})
