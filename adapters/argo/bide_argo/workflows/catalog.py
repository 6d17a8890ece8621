"""Who calls which template, across all the workflows that are hardened together.

A template takes `spec.retryStrategy` and `templateDefaults` from the workflow that runs it, which
for a `templateRef` is not the one that holds it. So each use of a template records its root.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import Any, TypeVar

from bide_argo.workflows.manifest import Data, Manifest, Topic, calls, hooks, section
from bide_argo.workflows.merge import patched
from bide_argo.workflows.references import references

T = TypeVar("T")

_INHERITED = ("retryStrategy", "templateDefaults", "parallelism", "volumes", "podSpecPatch")


@dataclass(frozen=True, eq=False)
class Use:
    """One way in which a template comes to run."""

    runner: Manifest
    """The workflow that is running."""
    root: Data
    """The fields that it inherits from the running workflow."""
    caller: Manifest
    """The workflow or library that holds `parent`."""
    parent: Data
    """The steps or DAG template that calls it. Empty for an entrypoint or a workflow's hook."""
    call: Data
    in_handler: bool


class Catalog:
    """An index of the workflows among the inputs, which resolves calls and lists their uses."""

    def __init__(self, manifests: Sequence[Manifest], defaults: Data) -> None:
        self.manifests = manifests
        self._defaults = defaults
        self._libraries: dict[tuple[bool, str], list[Manifest]] = defaultdict(list)
        for manifest in manifests:
            if manifest.is_library:
                cluster = manifest.kind.startswith("Cluster")
                self._libraries[cluster, manifest.name].append(manifest)
        self.needs: dict[Manifest, list[Manifest]] = defaultdict(list)
        self._uses: dict[int, list[Use]] = defaultdict(list)
        self._by_name: dict[Manifest, dict[str, Data]] = {}
        self._worked_out: dict[tuple[object, int], Any] = {}
        self.chooses_at_run_time: set[Manifest] = set()
        """The workflows that name one of their own templates by a parameter."""
        self._survey()

    def uses(self, template: Data) -> list[Use]:
        return self._uses[id(template)]

    def once(self, work: Callable[[Data], T], template: Data) -> T:
        """`work(template)` as it was when first asked for, so that each step need not redo it."""
        if (key := (work, id(template))) not in self._worked_out:
            self._worked_out[key] = work(template)
        result: T = self._worked_out[key]
        return result

    def readers(self, parent: Data, name: str) -> list[Data]:
        """The other calls of a template that may read a step's values."""
        index = self.once(_calls_by_what_they_read, parent)
        return [call for call in (*index[name,], *index[()]) if call["name"] != name]

    def root(self, manifest: Manifest) -> Data:
        """What the templates inherit when this workflow is the one that runs."""
        library = self.library(manifest, section(manifest.spec, "workflowTemplateRef"))
        root: Data = {}
        for spec in (self._defaults, library.spec if library else {}, manifest.spec):
            root = patched(root, {key: spec[key] for key in _INHERITED if key in spec})
        return root

    def library(self, caller: Manifest, reference: Data) -> Manifest | None:
        """The template that a reference names. Of several copies, the nearest to the caller."""
        key = bool(reference.get("clusterScope")), str(reference.get("name"))
        namespace = _namespace(caller)
        candidates = [
            each
            for each in self._libraries.get(key, ())
            if key[0] or not namespace or _namespace(each) in (None, namespace)
        ]
        return max(
            candidates,
            key=lambda each: (each is caller, _nearness(each, caller)),
            default=None,
        )

    def resolve(self, caller: Manifest, call: Data) -> tuple[Manifest, Data] | None:
        """The template that a step, task or hook runs, with the workflow that holds it."""
        if call.get("inline"):
            return caller, call["inline"]
        holder: Manifest | None = caller
        name = call.get("template")
        if reference := call.get("templateRef"):
            holder, name = self.library(caller, reference), reference.get("template")
        if holder is None:
            return None
        if len(self._by_name.get(holder, ())) != len(holder.templates):
            self._by_name[holder] = {each["name"]: each for each in holder.templates}
        template = self._by_name.get(holder, {}).get(str(name))
        return (holder, template) if template else None

    def _survey(self) -> None:
        for manifest in self.manifests:
            holder: Manifest | None = manifest
            spec = manifest.spec
            if reference := spec.get("workflowTemplateRef"):
                if not (holder := self.library(manifest, reference)):
                    text = f"workflowTemplateRef {reference.get('name')} is not among the inputs"
                    manifest.note("", Topic.UNRESOLVED, f"{text}; harden that template too")
                    continue
                spec = patched(holder.spec, spec)
            assert holder is not None
            starts = [(hook, True) for hook in hooks(spec).values()]
            if spec.get("entrypoint"):
                starts.append(({"template": spec["entrypoint"]}, False))
            self._walk(manifest, holder, starts)
        # What nobody runs yet can still be chosen as an entrypoint. Callers go before callees.
        for everything in (False, True):
            for manifest in self.manifests:
                called = {call.get("template") for t in manifest.templates for call in calls(t)}
                idle = [
                    ({"template": each["name"]}, False)
                    for each in manifest.templates
                    if not self.uses(each) and (everything or each["name"] not in called)
                ]
                self._walk(manifest, manifest, idle)

    def _walk(self, runner: Manifest, holder: Manifest, starts: list[tuple[Data, bool]]) -> None:
        new_use = partial(Use, runner, self.root(runner))
        pending = [new_use(holder, {}, call, in_handler) for call, in_handler in starts]
        seen = set()
        while pending:
            use = pending.pop()
            caller = use.caller
            if not (found := self.resolve(caller, use.call)):
                self._name_unresolved(caller, use)
                continue
            holder, template = found
            self._uses[id(template)].append(use)
            if holder is not caller and holder not in self.needs[caller]:
                self.needs[caller].append(holder)
            if (id(template), use.in_handler) in seen:
                continue
            seen.add((id(template), use.in_handler))
            for call in calls(template):
                pending.append(new_use(holder, template, call, use.in_handler))
                pending.extend(
                    new_use(holder, template, hook, True) for hook in hooks(call).values()
                )

    def _name_unresolved(self, caller: Manifest, use: Use) -> None:
        if reference := use.call.get("templateRef"):
            target = f"templateRef {reference.get('name')}/{reference.get('template')}"
        else:
            target = f"template {use.call.get('template')}"
            self.chooses_at_run_time.add(caller)
        problem = "is chosen at run time" if "{{" in target else "is not among the inputs"
        caller.note("", Topic.UNRESOLVED, f"{target} {problem}, and is counted as one pod")


def _calls_by_what_they_read(parent: Data) -> dict[tuple[str, ...], list[Data]]:
    index = defaultdict(list)
    for call in calls(parent):
        paths = (each.path for each in references(call))
        for read in {path[1:2] for path in paths if path[0] in ("steps", "tasks")}:
            index[read].append(call)
    return index


def _nearness(one: Manifest, other: Manifest) -> int:
    paths = [PurePath(each.origin) for each in (one, other)]
    return len({paths[0], *paths[0].parents} & {paths[1], *paths[1].parents})


def _namespace(manifest: Manifest) -> object:
    return section(manifest.data, "metadata").get("namespace")
