"""What a task's replaced pods have used up, kept in one ConfigMap for each run.

A replaced pod takes its annotations with it, so without this every new pod would start with a
full budget and a fresh clock. The ConfigMap is owned by the run, and goes when the run does.
"""

import hashlib
from collections.abc import Mapping

import msgspec

from bide.kube import ApiError, Client, Informer, core_path
from bide.verdicts.objects import Fields, Metadata, Pod
from bide.verdicts.steering import Task

FORMAT_VERSION = 1
_LABEL, _KIND = "bide/record", "replacements"


class Entry(msgspec.Struct, frozen=True):
    """One task's line in the ledger. It is written before the delete, which may not happen."""

    version: int = FORMAT_VERSION
    # The pod that was to go last, and the budget that pays for it.
    pod: str = ""
    budget: str = ""
    # The pods before that one, by budget.
    earlier: dict[str, int] = {}
    # Seconds on each grace clock: before that pod, and with it.
    served_earlier: dict[str, float] = {}
    served: dict[str, float] = {}

    def spent_before(self, pod: Pod) -> Mapping[str, int]:
        if not self.pod or self.pod == pod.metadata.uid:
            return self.earlier
        return {**self.earlier, self.budget: self.earlier.get(self.budget, 0) + 1}

    def served_before(self, pod: Pod) -> Mapping[str, float]:
        return self.served_earlier if self.pod == pod.metadata.uid else self.served


class _ConfigMap(Fields, frozen=True):
    metadata: Metadata
    data: dict[str, str] = msgspec.field(default_factory=dict)


_BLANK = Entry()


def entry_in(runs: Mapping[str, Mapping[str, str]], pod: Pod, task: Task) -> Entry:
    """The task's line, given the data of the ledgers' ConfigMaps by their names."""
    if not runs or not (stored := runs.get(_name(pod), {}).get(_key(task))):
        return _BLANK
    try:
        return msgspec.json.decode(stored, type=Entry)
    except msgspec.DecodeError:
        return _BLANK


class Ledger:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._runs: dict[str, dict[str, str]] = {}  # ConfigMap name -> its data
        self.informer = Informer(
            client,
            core_path("configmaps", namespace),
            _ConfigMap,
            on_change=self._on_change,
            query={"labelSelector": f"{_LABEL}={_KIND}"},
        )

    def entry(self, pod: Pod, task: Task) -> Entry:
        return entry_in(self._runs, pod, task)

    async def record(self, pod: Pod, task: Task, budget: str, served: dict[str, float]) -> None:
        """Note that this pod is about to be replaced. Noting the same pod twice counts once."""
        old = self.entry(pod, task)
        entry = Entry(
            pod=pod.metadata.uid,
            budget=budget,
            earlier=dict(old.spent_before(pod)),
            served_earlier=dict(old.served_before(pod)),
            served=served,
        )
        name, data = _name(pod), {_key(task): msgspec.json.encode(entry).decode()}
        await self._store(pod, name, data)
        # The task's next pod may be seen before the watch has shown this write.
        self._runs[name] = self._runs.get(name, {}) | data

    async def _store(self, pod: Pod, name: str, data: dict[str, str]) -> None:
        if name not in self._runs:
            owners = [
                {"apiVersion": o.api_version, "kind": o.kind, "name": o.name, "uid": o.uid}
                for o in filter(None, [pod.metadata.owner])
            ]
            metadata = {"name": name, "labels": {_LABEL: _KIND}, "ownerReferences": owners}
            try:
                path = core_path("configmaps", self._namespace)
                await self._client.create(path, {"metadata": metadata, "data": data})
                return
            except ApiError as error:
                if error.status.reason != "AlreadyExists":
                    raise
        await self._client.patch(core_path("configmaps", self._namespace, name), {"data": data})

    def _on_change(self, old: _ConfigMap | None, new: _ConfigMap | None) -> None:
        if new:
            self._runs[new.metadata.name] = new.data
        elif old:
            self._runs.pop(old.metadata.name, None)


def _name(pod: Pod) -> str:
    owner = pod.metadata.owner
    return f"bide-{owner.uid if owner else pod.metadata.uid}"


def _key(task: Task) -> str:
    """An adapter's key can be any text. A ConfigMap's cannot."""
    return hashlib.sha256(task.key.encode()).hexdigest()[:20]
