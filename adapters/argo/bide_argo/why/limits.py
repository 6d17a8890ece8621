"""Steps that a limit on parallelism holds back. Argo gives them no node, and says nothing."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence

from bide.adapter import Diagnosis
from bide.adapter.why import PARALLELISM
from bide_argo.why.nodes import NodeStatus, Tree, parameter
from bide_argo.workflows.graph import count_items, earlier_than, predecessors
from bide_argo.workflows.manifest import Data, calls, is_loop, section
from bide_argo.workflows.references import replace_tags

_CALL = re.compile(r"(?:\[\d+\])?\.([^.(\[]+)(?:\((\d+):.*\))?", re.DOTALL)
_TAKE_A_SLOT = ("Pod", "Steps", "DAG")
_MOST_LISTED = 100_000
_HINTS = (
    "It starts when other pods of the workflow end. Raise spec.parallelism to run more at once.",
    "It starts when its siblings end. If a loop starves the others, run bide harden, which gives "
    "the loop a template of its own.",
    "It starts when other items end.",
)


class _Parallelism:
    """One `parallelism`, and the nodes that count against it."""

    def __init__(self, size: int, whose: str, nodes: Sequence[NodeStatus], active: int, hint: str):
        self._size = size
        self._starts = sorted(node.began for node in nodes if node.began)
        self._ends = sorted(node.ended for node in nodes if node.ended)
        self.is_full = active >= size
        evidence = f"{whose} has parallelism {size}, and {active} {'is' if active == 1 else 'are'}"
        self.diagnosis = Diagnosis(PARALLELISM, f"{evidence} active", hint)

    def was_full(self, due: float, began: float) -> bool:
        """Whether enough others held a slot between these times to have filled it."""
        return bisect_left(self._starts, began) - bisect_right(self._ends, due) >= self._size


class Limits:
    """A workflow's limits on parallelism, and the steps that they hold back.

    `held` has the steps that are held now. `held_since` has those that were, by node name.
    """

    def __init__(self, tree: Tree, with_pod: set[str]) -> None:
        self._tree = tree
        self.held: list[tuple[str, float | None, Diagnosis]] = []
        self.held_since: dict[str, float] = {}
        self._members: dict[str, list[NodeStatus]] = defaultdict(list)
        for node in tree.by_id.values():
            self._members[node.boundary].append(node)
        overall = []
        if size := _size(tree.spec):
            pods = [node for node in tree.by_id.values() if node.type == "Pod"]
            active = sum(not node.finished and node.id in with_pod for node in pods)
            overall = [_Parallelism(size, "the workflow", pods, active, _HINTS[0])]
        for node in tree.by_id.values():
            if node.type in ("DAG", "Steps"):
                self._survey(node, tree.template(node), overall)

    def _survey(self, parent: NodeStatus, template: Data, limits: list[_Parallelism]) -> None:
        members = self._members[parent.id]
        if size := _size(template):
            counted = [node for node in members if node.type in _TAKE_A_SLOT]
            active = sum(not node.finished for node in counted)
            whose = f"template {template.get('name')}"
            hint = _HINTS[1 if len(calls(template)) > 1 else 2]
            limits = [*limits, _Parallelism(size, whose, counted, active, hint)]
        if not limits:
            return
        begun = self._begun(parent, members)
        by_name = {call["name"]: call for call in calls(template)}
        sizes = {name: self._count(parent, call, begun) for name, call in by_name.items()}
        ends = {name: self._end(by_name[name], begun[name], sizes[name]) for name in by_name}
        live = not (parent.finished or self._tree.status.finished)
        full = next((limit for limit in limits if limit.is_full and live), None)
        targets = str(section(template, "dag").get("target") or "").split()
        wanted = {*targets, *(name for each in targets for name in earlier_than(template, each))}
        for name, before in predecessors(template).items():
            times = [parent.began, *(ends.get(each) for each in before)]
            if None in times or (wanted and name not in wanted):
                continue
            due = max(filter(None, times), default=0.0)
            for node in begun[name].values():
                late = node.began and node.began - due >= 2
                if late and any(limit.was_full(due, node.began or 0.0) for limit in limits):
                    self.held_since[node.name] = due
            if full:
                for missing in _missing(by_name[name], begun[name], sizes[name]):
                    self.held.append((f"{parent.name}.{missing}", due, full.diagnosis))

    def _begun(
        self, parent: NodeStatus, members: Sequence[NodeStatus]
    ) -> dict[str, dict[int, NodeStatus]]:
        """The node of each call and item. A call that is no loop has only item 0."""
        found: dict[str, dict[int, NodeStatus]] = defaultdict(dict)
        for node in members:
            named = _CALL.fullmatch(node.name, len(parent.name))
            retried = self._tree.by_name.get(node.name.rpartition("(")[0])
            if named and node.type != "TaskGroup" and not (retried and retried.type == "Retry"):
                found[named[1]][int(named[2] or 0)] = node
        return found

    def _end(self, call: Data, nodes: dict[int, NodeStatus], size: int | None) -> float | None:
        """When the call ended in a way that lets the next go on. None if it has not."""
        if not nodes or (len(nodes) < (size or 0) and not _was_skipped(nodes)):
            return None
        ends = []
        for node in nodes.values():
            tries = 0
            # At the workflow's limit Argo stops looking, and leaves a retried step unfinished.
            while not node.finished and f"{node.name}({tries})" in self._tree.by_name:
                tries += 1
            if tries and (last := self._tree.by_name[f"{node.name}({tries - 1})"]).finished:
                node = last if last.phase == "Succeeded" else node
            if not node.finished or (
                node.phase in ("Failed", "Error") and "continueOn" not in call
            ):
                return None
            ends.append(node.ended or node.began or 0.0)
        return max(ends)

    def _count(
        self, parent: NodeStatus, call: Data, begun: dict[str, dict[int, NodeStatus]]
    ) -> int | None:
        """The number of items, also when a parameter or an earlier step gives them."""

        def value(tag: re.Match[str]) -> str:
            scope, *path = tag[1].strip().split(".")
            holder: Data | None = None
            if scope == "workflow":
                holder = self._tree.spec.get("arguments")
            elif scope == "inputs":
                holder = parent.inputs
            elif scope in ("steps", "tasks") and path and (node := begun[path[0]].get(0)):
                holder, path = node.outputs, path[2:]
            if path == ["result"]:
                return str((holder or {}).get("result", tag[0]))
            found = parameter(holder, path)
            return tag[0] if found is None else found

        resolved = dict(call)
        if isinstance(call.get("withParam"), str):
            resolved["withParam"] = replace_tags(call["withParam"], value)
        if sequence := call.get("withSequence"):
            resolved["withSequence"] = {k: replace_tags(str(v), value) for k, v in sequence.items()}
        return count_items(resolved)


def _missing(call: Data, nodes: dict[int, NodeStatus], size: int | None) -> Iterator[str]:
    name = call["name"]
    if not is_loop(call) or size is None:
        yield from () if nodes else (name,)
    elif not _was_skipped(nodes):
        yield from (f"{name}({n})" for n in range(min(size, _MOST_LISTED)) if n not in nodes)


def _was_skipped(nodes: dict[int, NodeStatus]) -> bool:
    """Whether one node stands for the whole of a loop that never ran."""
    return 0 in nodes and not nodes[0].name.endswith(")")


def _size(holder: Data) -> int:
    size = holder.get("parallelism")
    return size if isinstance(size, int) and size > 0 else 0
