"""Reports on objects that a test describes. Times are seconds after `T0`."""

import msgspec

from bide.plugins import load_plugins
from bide.runner._record import ConfigMap
from bide.verdicts.objects import Event
from bide.why.report import Inquiry
from bide.why.snapshot import Snapshot, TimedPod
from tests import builders
from tests.builders import IMAGE, T0, stamp

PLUGINS = load_plugins()
THROTTLED = f'Failed to pull image "{IMAGE}": 429 Too Many Requests'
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


def answer(now, *, pods=(), events=(), records=(), name="", plugins=PLUGINS, **runs):
    readers = plugins.hook.bide_run_reader()
    snapshot = Snapshot(
        namespace="n",
        now=T0 + now,
        pods=msgspec.convert(pods, list[TimedPod]),
        events=msgspec.convert(events, list[Event]),
        records=msgspec.convert(records, list[ConfigMap]),
        runs={
            reader.engine: [msgspec.convert(runs[reader.engine], reader.stored)]
            for reader in readers
            if reader.engine in runs
        },
    )
    return Inquiry(plugins, readers, name=name).answer(snapshot)


def timeline(task):
    return [(span.cause, span.start - T0, span.end - T0) for span in task.timeline]


def standings(report):
    return {task.name: f"{task.standing.state} {task.standing.cause}" for task in report.tasks}
