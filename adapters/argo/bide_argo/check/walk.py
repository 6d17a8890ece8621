"""The templates that a workflow will run, each with the parameters that are known beforehand."""

import json
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from bide.adapter.check import UNKNOWN, Step
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.graph import count_items
from bide_argo.workflows.manifest import (
    POD_KINDS,
    Data,
    Manifest,
    calls,
    hooks,
    is_loop,
    named,
    parse_json,
    section,
)
from bide_argo.workflows.merge import patched
from bide_argo.workflows.references import replace_tags

# From a template or call, with its holder and its name, to its step. The flag is set for a call.
StepOf = Callable[[Manifest, Data, str, bool], Step]

# Bounds a recursion whose arguments keep changing, and a loop over a very long list.
MOST_VARIANTS = 1000
_LONGEST_VALUE = 256 * 1024
# Tags can multiply a value as aliases do. No pod that Kubernetes stores is this large.
_MOST_FILLED = 2 * 2**20
_BODIES = (*POD_KINDS, "dag", "steps", "suspend", "http", "plugin")


@dataclass(frozen=True)
class TemplateRun:
    """One way in which a template comes to run."""

    holder: Manifest
    written: Data
    template: Data
    """As written, on top of `templateDefaults`."""
    parent: Data
    label: str
    step: Step
    values: Mapping[str, str]
    maps: tuple[Step, ...]
    from_outside: bool
    """Whether a workflow that is not among the inputs supplies the spec that it runs under."""

    @property
    def runs_a_pod(self) -> bool:
        return any(self.written.get(kind) is not None for kind in POD_KINDS)


@dataclass(frozen=True)
class Site:
    """A step, task, hook or entrypoint, and the template that it runs."""

    step: Step
    caller: Manifest
    target: Data
    """Its `template` or `templateRef`, with the parameters that are known."""
    found: tuple[Manifest, Data] | None
    """The workflow that holds the template, and the template, if they are among the inputs."""
    in_handler: bool


@dataclass(frozen=True)
class _Call:
    """A call that the walk has yet to follow, with the values that are known where it stands."""

    caller: Manifest
    call: Data
    parent: Data
    label: str
    values: Mapping[str, str]
    maps: tuple[Step, ...] = ()
    from_outside: bool = False
    site: Step | None = None
    """None for what the workflow itself starts."""
    in_handler: bool = False


class Walk:
    """The walk through one workflow, from its entrypoint and hooks to each template it runs."""

    def __init__(self, catalog: Catalog, manifest: Manifest, defaults: Data, step: StepOf) -> None:
        self.manifest, self._catalog, self._step = manifest, catalog, step
        library = catalog.library(manifest, section(manifest.spec, "workflowTemplateRef"))
        self._holder = library or manifest
        self.spec = patched(patched(defaults, library.spec if library else {}), manifest.spec)
        self.cut_short: set[Step] = set()
        self.sites: dict[tuple[Step, Manifest, int], Site] = {}

    @property
    def holder_of_claims(self) -> Manifest:
        """The workflow in whose file the `volumeClaimTemplates` are written."""
        return self.manifest if self.manifest.spec.get("volumeClaimTemplates") else self._holder

    def runs(self, parameters: Mapping[str, str], namespace: str | None) -> list[TemplateRun]:
        given = {**_arguments(self.spec, {}), **parameters}
        known = {f"workflow.parameters.{name}": value for name, value in given.items()}
        known["workflow.namespace"] = namespace or UNKNOWN
        known["workflow.serviceAccountName"] = str(self.spec.get("serviceAccountName") or "default")
        if self.manifest.kind == "Workflow":
            known["workflow.name"] = str(
                section(self.manifest.data, "metadata").get("name") or UNKNOWN
            )
        arguments = {"parameters": [{"name": name, "value": given[name]} for name in given]}
        starts = [(each, True) for each in hooks(self.spec).values()]
        if self.spec.get("entrypoint"):
            starts.insert(0, ({"template": self.spec["entrypoint"]}, False))
        first = [
            _Call(self._holder, {"arguments": arguments, **each}, {}, "", known, in_handler=is_hook)
            for each, is_hook in starts
        ]
        runs = list(self._follow(first, known))
        if self.manifest.is_library:
            # What no input calls is there for workflows that we cannot see.
            reached = {id(run.written) for run in runs}
            offered = [
                _Call(self.manifest, {"template": each["name"]}, {}, "", known, from_outside=True)
                for each in self.manifest.templates
                if id(each) not in reached
                and not any(use.parent for use in self._catalog.uses(each))
            ]
            runs += self._follow(offered, known)
        return runs

    def _follow(self, starts: list[_Call], known: Mapping[str, str]) -> Iterator[TemplateRun]:
        pending, seen, variants = deque(starts), set[object](), Counter[tuple[int, int]]()
        while pending:
            at = pending.popleft()
            if not (found := self._visit(at)):
                continue
            holder, written = found
            template = self._with_defaults(written)
            inputs = _inputs(template, _arguments(at.call, at.values), known)
            if (key := (id(written), id(at.parent), tuple(inputs.items()), at.maps)) in seen:
                continue
            seen.add(key)
            label = at.label if at.call.get("inline") else written["name"]
            step = self._step(holder, written, label, False)
            variants[key[:2]] += 1
            if variants[key[:2]] > MOST_VARIANTS:
                self.cut_short.add(step)
                continue
            values = {**known, **inputs}
            yield TemplateRun(
                holder, written, template, at.parent, label, step, values, at.maps, at.from_outside
            )
            for call in calls(written):
                name, maps = f"{label}.{call['name']}", at.maps
                loop = replace(self._step(holder, call, name, True), items=count_items(call))
                if loop.is_map and loop not in maps:
                    maps = (*maps, loop)
                sites = [(call, loop, at.in_handler)] + [
                    (hook, replace(loop, name=f"{name}.{event}"), True)
                    for event, hook in hooks(call).items()
                ]
                for item in _items(call, values):
                    scope = {**values, **item}
                    pending.extend(
                        _Call(holder, each, written, name, scope, maps, at.from_outside, site, hook)
                        for each, site, hook in sites
                    )

    def _visit(self, at: _Call) -> tuple[Manifest, Data] | None:
        """Look up the template that a call runs, and record the site."""
        target = _target(at)
        found = self._catalog.resolve(at.caller, target)
        name = str(target.get("template") or section(target, "templateRef").get("template"))
        step = at.site or self._step(*(found or (self.manifest, self.manifest.data)), name, False)
        key = step, at.caller, id(found and found[1])
        self.sites.setdefault(key, Site(step, at.caller, target, found, at.in_handler))
        return found

    def _with_defaults(self, template: Data) -> Data:
        defaults = section(self.spec, "templateDefaults").items()
        return patched({k: v for k, v in defaults if k not in _BODIES or k in template}, template)


def filled(value: Any, values: Mapping[str, str]) -> Any:
    """A copy without nulls, with each tag replaced by its value or by `UNKNOWN`."""
    room = _MOST_FILLED

    def value_of(tag: re.Match[str]) -> str:
        nonlocal room
        if len(text := values.get(tag[1].strip(), UNKNOWN)) > room:
            return UNKNOWN
        room -= len(text)
        return text

    def fill(each: Any) -> Any:
        if isinstance(each, str):
            return replace_tags(each, value_of) if "{{" in each else each
        if isinstance(each, dict):
            return {fill(k): fill(v) for k, v in each.items() if v is not None}
        return list(map(fill, each)) if isinstance(each, list) else each

    return fill(value)


def _target(at: _Call) -> Data:
    """A template's name can itself be a parameter."""
    names = {key: at.call[key] for key in ("template", "templateRef") if at.call.get(key)}
    return {**at.call, **filled(names, at.values)}


def _text(value: object, values: Mapping[str, str]) -> str:
    text = filled(value if isinstance(value, str) else json.dumps(value), values)
    return text if len(text) <= _LONGEST_VALUE else UNKNOWN


def _arguments(holder: Data, values: Mapping[str, str]) -> dict[str, str]:
    arguments = {}
    for name, each in named(holder, "arguments", "parameters").items():
        value = each.get("value", each.get("default"))
        arguments[name] = UNKNOWN if value is None else _text(value, values)
    return arguments


def _inputs(template: Data, arguments: dict[str, str], known: Mapping[str, str]) -> dict[str, str]:
    inputs = {}
    for name, each in named(template, "inputs", "parameters").items():
        own = None if each.get("valueFrom") else each.get("value", each.get("default"))
        value = arguments.get(name, UNKNOWN if own is None else _text(own, known))
        inputs[f"inputs.parameters.{name}"] = value
    return inputs


def _items(call: Data, values: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """The variables of each item. One item with none stands for a list that is not known."""
    items = call.get("withItems")
    if is_loop(call) and not items:
        try:
            items = parse_json(filled(str(call.get("withParam")), values))
        except ValueError:
            items = None
    if not isinstance(items, list) or not items:
        yield {}
        return
    for item in items:
        fields = item.items() if isinstance(item, dict) else ()
        yield {"item": _text(item, values), **{f"item.{k}": _text(v, values) for k, v in fields}}
