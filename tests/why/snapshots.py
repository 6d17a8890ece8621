"""Reports on objects that a test describes. Times are seconds after `T0`."""

import json

import msgspec

from bide.kube.kinds import ConfigMap, Lease
from bide.plugins import load_plugins
from bide.runner.record import name_for
from bide.verdicts.objects import Event
from bide.why.report import Inquiry
from bide.why.servers import Servers
from bide.why.snapshot import Snapshot, Survey, TimedPod
from bide.why.terms import Quota
from tests import builders
from tests.builders import IMAGE, T0, stamp

PLUGINS = load_plugins()
THROTTLED = f'Failed to pull image "{IMAGE}": 429 Too Many Requests'
QUOTA = (
    'pods "x" is forbidden: exceeded quota: q, requested: cpu=3, used: cpu=1, limited: cpu={limit}'
)
OWNERS = {
    "argo": {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"},
    "flyte": {"apiVersion": "flyte.lyft.com/v1alpha1", "kind": "flyteworkflow"},
}


def at(seconds):
    return stamp(T0 + seconds)


def ran(start, end, code=0, name="main", message=""):
    ended = {"exitCode": code, "startedAt": at(start), "finishedAt": at(end), "message": message}
    return {"name": name, "state": {"terminated": ended}}


def pod(name, *statuses, created=0, bound=0, engine=None, annotations=None, **status):
    meta = {"name": name, "uid": name, "creationTimestamp": at(created)}
    meta["annotations"] = annotations or {}
    if engine:
        meta["ownerReferences"] = [OWNERS[engine] | {"name": "run", "uid": "run"}]
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": at(bound)}
    return builders.pod(*statuses, meta=meta, conditions=[scheduled], **status)


def event(name, reason, message, first, last=None, container="main", uid=None):
    made = builders.event(reason, message, first if last is None else last, container, first)
    made["involvedObject"] |= {"name": name, "uid": uid or name}
    return made


def resource(**parts):
    return {"metadata": {"name": "run", "uid": "run", "creationTimestamp": at(0)}, **parts}


def node(name, phase, kind="Pod", start=0, end=None, **fields):
    times = {"startedAt": at(start), "finishedAt": None if end is None else at(end)}
    basics = {"id": name, "name": name, "type": kind, "phase": phase, "boundaryID": "run"}
    return basics | times | fields


def workflow(*nodes, phase="Running", spec=None, **status):
    status |= {"phase": phase, "nodes": {each["id"]: each for each in nodes}}
    return resource(spec=spec or {}, status=status)


def execution(node=None, **status):
    nodes = {"n0": {"kind": "task"} | (node or {})}
    graph = {"nodes": nodes, "edges": {"upstream": {"n0": ["start-node"]}}}
    statuses = {"start-node": {"phase": 5, "stoppedAt": at(0)}, "n0": status}
    return resource(spec=graph, status={"phase": 1, "nodeStatus": statuses})


def mark(uid, **fields):
    clocks = {"running": f"pull-throttled {IMAGE}", "since": T0 + 10}
    basics = {"version": 1, "uid": uid, "action": "wait", "cause": "pull-throttled"}
    return {"bide/verdict": json.dumps(basics | {"clocks": clocks} | fields)}


def lease(name, renewed, holder="server"):
    return {
        "metadata": {"name": name},
        "spec": {"holderIdentity": holder, "renewTime": at(renewed)},
    }


def record(attempt=0, submitted=0, timeout=None, written=0, phase="queued"):
    """The Runner's record of a Flyte task that stands in the quota's queue, for ten minutes."""
    key, since = f"s3://data/run/n0/data/{attempt}", T0 + submitted
    request = {"version": 1, "key": key, "claimant": "", "policy": "{}", "submitted": since}
    verdict = {"action": "wait", "cause": "quota-full", "evidence": "", "hint": ""}
    verdict |= {"deadline": since + 600} | ({"cause": "aborted"} if phase == "aborted" else {})
    state = {
        "phase": phase,
        "verdict": verdict,
        "clocks": {"running": "quota-full", "since": since},
    }
    metadata = {
        "name": name_for(key),
        "labels": {"bide/record": "attempt"},
        "ownerReferences": [OWNERS["flyte"] | {"name": "run", "uid": "run"}],
        "managedFields": [{"time": at(written)}],
    }
    data = {"request": json.dumps(request | {"timeout": timeout}), "state": json.dumps(state)}
    return {"metadata": metadata, "data": data}


def answer(
    now, *, pods=(), events=(), records=(), leases=(), quotas=0, name="", plugins=PLUGINS, **runs
):
    """`quotas` is how many full ones the namespace has."""
    full = {"status": {"hard": {"pods": "1"}, "used": {"pods": "1"}}}
    readers = plugins.hook.bide_run_reader()
    snapshot = Snapshot(
        namespace="n",
        now=T0 + now,
        pods=msgspec.convert(pods, list[TimedPod]),
        events=msgspec.convert(events, list[Event]),
        records=msgspec.convert(records, list[ConfigMap]),
        servers=Servers(leases=msgspec.convert(leases, list[Lease] | None)),
        quotas=[
            msgspec.convert(full | {"metadata": {"name": f"q{n}"}}, Quota) for n in range(quotas)
        ],
        runs={
            reader.engine: [msgspec.convert(runs[reader.engine], reader.stored)]
            for reader in readers
            if reader.engine in runs
        },
    )
    return Inquiry(plugins, readers, name=name).answer(Survey([snapshot], snapshot.now))


def timeline(task):
    return [(span.cause, span.start - T0, span.end - T0) for span in task.timeline]


def standings(report):
    return {task.name: f"{task.standing.state} {task.standing.cause}" for task in report.tasks}
