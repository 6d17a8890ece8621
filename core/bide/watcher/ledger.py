"""The ledger: what a task's replaced pods have used up, kept in ConfigMaps that its run owns.

A replaced pod takes its annotations with it, so without this every new pod would start with a
full budget and a fresh clock. A run has one ConfigMap. When that is half full, new lines go to 16
more, by the first digit of their key. Where the Mutator runs, the ledger also has a line for each
pod that was lost, and for each that got a remedy.
"""

from collections.abc import Mapping

import msgspec

from bide.control.endings import digest_of
from bide.kube import ApiError, Client, core_path
from bide.kube.kinds import ConfigMap
from bide.kube.view import KIB, Source
from bide.verdicts.clocks import Clocks
from bide.verdicts.decision import History
from bide.verdicts.judge import Judgement
from bide.verdicts.objects import UNREADABLE, OwnerReference, Pod
from bide.verdicts.steering import Task

FORMAT_VERSION = 1
_LABEL, _KIND = "bide/record", "replacements"
_HALF_FULL = 512 * KIB
# In place of a budget, for a pod whose replacement only carries its wait on.
_RENEWALS = "renewals"

LEDGERS = Source("v1", "configmaps", ConfigMap, {"labelSelector": f"{_LABEL}={_KIND}"})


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

    def history_of(self, pod: Pod, clocks: Clocks) -> History:
        """The task's history up to this pod, which has those clocks."""
        before = History(None, self.earlier, clocks, self.served_earlier)
        if not self.pod or self.pod == pod.metadata.uid:
            return before
        return History(None, before.spent_with(self.budget), clocks, self.served)


_BLANK = Entry()
# Stands for a line that is damaged or from a later release. It is never written over.
_FOREIGN = Entry(version=0)


def entry_in(ledgers: Mapping[str, Mapping[str, str]], pod: Pod, task: Task) -> Entry:
    """The task's line, given the data of the ledgers' ConfigMaps by their names."""
    if not ledgers or not (name := _holder(ledgers, _run(pod), key := _key(task))):
        return _BLANK
    try:
        entry = msgspec.json.decode(ledgers[name][key], type=Entry)
    except UNREADABLE:
        return _FOREIGN
    return entry if entry.version == FORMAT_VERSION else _FOREIGN


def remedy_key(pod: str) -> str:
    """The key of the line that has the remedy of the pod with this name."""
    return f"{digest_of(pod)}.remedy"


def line_in(ledgers: Mapping[str, Mapping[str, str]], run: OwnerReference, key: str) -> str | None:
    """The text of one of the run's lines."""
    return ledgers[name][key] if (name := _holder(ledgers, run, key)) else None


class Ledger:
    """The ledgers of one namespace. Give `on_change` to a watch of `LEDGERS`."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._data: dict[str, dict[str, str]] = {}  # by the ConfigMap's name

    def entry(self, pod: Pod, task: Task) -> Entry:
        return entry_in(self._data, pod, task) if self._data else _BLANK

    def has_line(self, run: OwnerReference, key: str, text: str) -> bool:
        return line_in(self._data, run, key) == text

    async def add_lines(self, run: OwnerReference, lines: Mapping[str, str]) -> None:
        """Store these lines, with one write for each ConfigMap that they go to."""
        by_name: dict[str, dict[str, str]] = {}
        for key, text in lines.items():
            by_name.setdefault(self._place_for(run, key), {})[key] = text
        for name, data in by_name.items():
            await self._store(run, name, data)
            # The task's next pod may be seen before the watch has shown this write.
            self._data[name] = self._data.get(name, {}) | data

    async def record(
        self,
        found: Judgement,
        served: dict[str, float],
        more: Mapping[str, str] | None = None,
        *,
        renews: bool = False,
    ) -> str:
        """Note that the pod is about to be replaced, with `more` lines. To repeat it counts once.

        Returns why that cannot be done, if it cannot. An error that can clear is raised.
        """
        pod, key, old = found.pod, _key(found.task), self.entry(found.pod, found.task)
        if old is _FOREIGN:
            return "its line in the run's ledger is damaged, or is from a later release of bide"
        before = old.history_of(pod, Clocks())
        entry = Entry(
            pod=pod.metadata.uid,
            budget=_RENEWALS if renews else found.budget,
            earlier=dict(before.spent),
            served_earlier=dict(before.served),
            served=served,
        )
        name = self._place_for(run := _run(pod), key)
        try:
            await self.add_lines(run, {key: msgspec.json.encode(entry).decode(), **(more or {})})
        except ApiError as error:
            if error.can_clear or error.code == 409 or (error.code == 404 and name in self._data):
                raise
            return f"the API server refuses the run's ledger: {error}"
        return ""

    def on_change(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        if new:
            self._data[new.metadata.name] = new.data
        elif old:
            self._data.pop(old.metadata.name, None)

    def _place_for(self, run: OwnerReference, key: str) -> str:
        if holder := _holder(self._data, run, key):
            return holder
        first, more = _names(run, key)
        return first if sum(map(len, self._data.get(first, {}).values())) < _HALF_FULL else more

    async def _store(self, run: OwnerReference, name: str, data: dict[str, str]) -> None:
        path = core_path("configmaps", self._namespace, name)
        if name not in self._data:
            owner = {"apiVersion": run.api_version, "kind": run.kind, "name": run.name}
            owners = [owner | {"uid": run.uid}] if run.kind else []
            metadata = {"name": name, "labels": {_LABEL: _KIND}, "ownerReferences": owners}
            try:
                body = {"metadata": metadata, "data": data}
                await self._client.create(core_path("configmaps", self._namespace), body)
                return
            except ApiError as error:
                # Admission comes before the check of the name, so a full quota hides a duplicate.
                if error.status.reason != "AlreadyExists" and name not in self._data:
                    raise
        await self._client.patch(path, {"data": data})


def _holder(ledgers: Mapping[str, Mapping[str, str]], run: OwnerReference, key: str) -> str:
    """The name of the ConfigMap that has this line, or ""."""
    return next((name for name in _names(run, key) if key in ledgers.get(name, ())), "")


def _run(pod: Pod) -> OwnerReference:
    """A pod that nothing owns is a run of its own."""
    return pod.metadata.owner or OwnerReference(uid=pod.metadata.uid)


def _names(run: OwnerReference, key: str) -> tuple[str, str]:
    first = f"bide-{run.uid}"
    return first, f"{first}-{key[0]}"


def _key(task: Task) -> str:
    return digest_of(task.key)
