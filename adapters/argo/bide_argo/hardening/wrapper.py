"""The wrapper: a template that holds one loop, and that its parent counts as one child.

    parent: name, depends, when         wrapper: the loop, its arguments and its hooks
            template: wrapper      ->            parallelism
            arguments: what it reads             outputs: the aggregates that others read

A wrapper never has a `retryStrategy`, its own or inherited, not even one with a limit of 0. That
puts a Retry node above it, and `argo retry` then leaves the tasks that depend on it Omitted.
A wrapper that tasks depend on is made of steps, for the reason that `revisits.py` gives.

Every check comes before the first change, so a loop is either moved or untouched.
"""

import copy
import re

from bide_argo.hardening.forwarding import Forwarding
from bide_argo.hardening.revisits import (
    NOT_FOR_A_NEW_TEMPLATE,
    RUNS_AFTER_FAILURE,
    check_failure_is_final,
    link_last_tasks,
)
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.graph import count_items, earlier_than, later_than
from bide_argo.workflows.manifest import (
    Data,
    LeftAlone,
    Manifest,
    calls,
    has_default,
    is_composite,
    is_loop,
    named,
    section,
    set_record,
    strings,
    unique,
)
from bide_argo.workflows.references import (
    ValueReference,
    as_expression,
    references,
    rename,
    sole_tag,
)

ROLE = "fan-out"

_HARMLESS = ("id", "startedAt", "finishedAt", "status")


def gives_retries(root: Data) -> bool:
    """Whether a running workflow gives a strategy to every template that has none."""
    holders = (root, section(root, "templateDefaults"))
    return any(each.get("retryStrategy") is not None for each in holders)


def has_items(call: Data) -> str | None:
    """A `when` that is true if a loop has items, or None if that cannot be said."""
    sequence = section(call, "withSequence")
    tag = sole_tag(sequence.get("count") if sequence else call.get("withParam"))
    if not tag or tag.endswith(".parameters") or (tag.startswith("=") and not sequence):
        return None
    if sequence:
        return f"{{{{=asInt({as_expression(tag)}) != 0}}}}"
    return f"{{{{=toJson(fromJSON({as_expression(tag)})) not in ['[]', 'null']}}}}"


class Loop:
    """A looped step or task, with all that surrounds it."""

    def __init__(self, manifest: Manifest, parent: Data, call: Data, catalog: Catalog) -> None:
        self.manifest, self.parent, self.call, self.catalog = manifest, parent, call, catalog
        self.name: str = call["name"]
        self.scope = "steps" if parent.get("steps") else "tasks"
        self.has_dependants = self.scope == "tasks" and bool(later_than(parent, self.name))
        self.inner_scope = "steps" if self.has_dependants else self.scope
        self.callee = self.resolve(call)
        self.readers = [*catalog.readers(parent, self.name), section(parent, "outputs")]
        self.others = [each for each in calls(parent) if each is not call]
        self.per_item_when = any(each.path[0] == "item" for each in references(call.get("when")))

    def resolve(self, call: Data) -> Data | None:
        found = self.catalog.resolve(self.manifest, call)
        return found[1] if found else None

    def move_out(self) -> Data:
        """Replace the loop with a call to a new template, and return that."""
        self._check_surroundings()
        if self.has_dependants:
            self._check_dependants()
        self._check_arguments()
        name = self.manifest.free_name(f"{self.parent['name']}-{self.name}-fan-out")
        outputs, renamed, falls_back = self._exports()
        outer: Data = {key: value for key, value in self.call.items() if key == "name"}
        outer["template"] = name
        inner = copy.deepcopy(self.call)
        stays = {"name", "depends", "dependencies"}

        if not falls_back and not self._tells_skipped_from_succeeded():
            stays |= set() if self.per_item_when else {"when"}
        elif guard := self._guard():
            outer["when"] = guard
        elif not self.per_item_when and self.call.get("when") and self._reads_steps():
            raise LeftAlone("others tell whether it was skipped, and its `when` cannot move")
        if self.callee is None and outputs and ("when" in outer or "when" in stays & inner.keys()):
            raise LeftAlone("the defaults of its outputs are in a template not among the inputs")

        # A wrapper that fails has no outputs, and one made of steps turns Error into Failed.
        if self.scope == "tasks" and not outputs:
            stays.add("continueOn")
        elif self.scope == "tasks" and inner.get("continueOn"):
            outer["continueOn"] = dict(inner["continueOn"])
        outer |= {key: value for key, value in inner.items() if key in stays}
        inner = {"name": self.name} | {k: v for k, v in inner.items() if k not in stays}

        forwarding = Forwarding(
            self.parent, self.call, lambda: earlier_than(self.parent, self.name)
        )
        forwarding.move(inner)
        wrapper: Data = {"name": name}
        set_record(wrapper, role=ROLE)
        if inputs := forwarding.inputs():
            wrapper["inputs"], outer["arguments"] = inputs, forwarding.arguments()
        is_steps = self.inner_scope == "steps"
        wrapper |= {"steps": [[inner]]} if is_steps else {"dag": {"tasks": [inner]}}
        if outputs:
            wrapper["outputs"] = {"parameters": outputs}

        self.call.clear()
        self.call.update(outer)
        rename(self.readers, renamed)
        if self.has_dependants and (linked := link_last_tasks(self.parent, self.name)):
            set_record(wrapper, role=ROLE, linked=linked)
        self.manifest.templates.append(wrapper)  # last, so that no template changes its index
        return wrapper

    def _check_surroundings(self) -> None:
        if self.parent.get("failFast"):
            raise LeftAlone("its template has failFast, which must see each item fail")
        if self.callee and self.callee.get("daemon"):
            raise LeftAlone("it starts daemons, which end with the template that holds them")
        if "{{" in self.name:
            raise LeftAlone("its name is a parameter")
        target = references([self.call.get("template"), self.call.get("templateRef")])
        if any(each.path[0] not in ("item", "workflow") for each in target):
            raise LeftAlone("its template is a parameter, which Argo could no longer validate")
        inline = section(self.call, "inline")
        if is_composite(inline) or any("{{=" in text for text in strings(inline)):
            raise LeftAlone("its inline template has a scope of its own")
        # Argo's validation lets only the direct caller read an output whose global name varies.
        outputs = section(self.callee or {}, "outputs")
        exported = (*(outputs.get("parameters") or ()), *(outputs.get("artifacts") or ()))
        if self.callee is None or any("{{" in str(each.get("globalName")) for each in exported):
            read = references([self.others, self.parent.get("outputs")])
            if any(each.path[:2] == ("workflow", "outputs") for each in read):
                raise LeftAlone("others may read a global output that it names at run time")
        uses = self.catalog.uses(self.parent)
        for root in (self.catalog.root(self.manifest), *(use.root for use in uses)):
            if gives_retries(root):
                raise LeftAlone(
                    "a wrapper would inherit the workflow's retryStrategy, on which `argo retry` "
                    "hangs; put that strategy on the templates that run pods"
                )
            for key in filter(section(root, "templateDefaults").get, NOT_FOR_A_NEW_TEMPLATE):
                raise LeftAlone(f"a wrapper would inherit {key} from templateDefaults")
            if any(map(self._is_about_it, references(root.get("volumes")))):
                raise LeftAlone("spec.volumes reads its outputs")
        for result in self._results_tested() & {"AnySucceeded", "AllFailed"}:
            raise LeftAlone(f"a task depends on {self.name}.{result}, which needs the loop itself")

    def _check_dependants(self) -> None:
        """Steps end as Failed after an Error, and know no `tasks`."""
        try:
            check_failure_is_final(self.parent, self.call)
            if self.call.get("hooks") or self.call.get("onExit"):
                raise LeftAlone("it has hooks")
            if any(each.path[:2] == ("tasks", "name") for each in references(self.callee)):
                raise LeftAlone("its template reads tasks.name")
        except LeftAlone as reason:
            raise LeftAlone(f"{reason}, so no wrapper would leave `argo retry` working") from None

    def _check_arguments(self) -> None:
        """Argo drops an argument that is absent, so that the callee's default applies."""
        wanted = named(self.callee or {}, "inputs", "artifacts")
        for name, artifact in named(self.call, "arguments", "artifacts").items():
            is_plain = not wanted.get(name, {}).keys() - {"name", "path", "mode", "optional"}
            skips_it = is_plain and wanted.get(name, {}).get("optional")
            if artifact.get("optional") and artifact.get("from") and not skips_it:
                raise LeftAlone(f"artifact {name} is optional, and could not be left out")
        producers = {each["name"]: each for each in self.others}
        for name, parameter in named(self.call, "arguments", "parameters").items():
            if parameter.get("enum") and "{{" in str(parameter.get("value")):
                raise LeftAlone(f"argument {name} has an enum, which Argo could no longer check")
            match sole_tag(parameter.get("value")).split("."):
                case [self.scope, producer, "outputs", "parameters", output] if self._may_lack(
                    producers.get(producer, {}), output
                ) and self._has_fallback(self.call, name):
                    raise LeftAlone(f"argument {name} falls back to a default without {producer}")

    def _may_lack(self, producer: Data, output: str) -> bool:
        declared = named(self.resolve(producer) or {}, "outputs", "parameters").get(output, {})
        if section(declared, "valueFrom").get("default") is not None:
            return False
        omitted = any(RUNS_AFTER_FAILURE.search(str(c.get("depends"))) for c in calls(self.parent))
        return bool(producer.get("when") or omitted or is_loop(producer))

    def _has_fallback(self, call: Data, argument: str) -> bool:
        callee = self.resolve(call)
        return callee is None or has_default(
            named(callee, "inputs", "parameters").get(argument, {})
        )

    def _exports(self) -> tuple[list[Data], dict[tuple[str, ...], tuple[str, ...]], bool]:
        """The wrapper's outputs, the references to rename, and whether a reader has a fallback."""
        read: dict[tuple[str, ...], None] = {}
        for each in self._references_to_it():
            match each.path[2:]:
                case (attribute,) if attribute in _HARMLESS:
                    continue
                case ("outputs", "parameters", _) | ("outputs", "result"):
                    pass
                case ("outputs", "parameters") if not each.in_expression:
                    pass
                case _:
                    raise LeftAlone(f"{each.text} cannot be passed out of a wrapper")
            self._check_export(each)
            read[each.path] = None
        falls_back = any(map(self._falls_back, read))
        if read:
            self._check_failures(falls_back)
        declared = named(self.callee or {}, "outputs", "parameters")
        taken = {path[4] for path in read if len(path) == 5}
        outputs, renamed = [], {}
        for path in read:
            source = {"parameter": "{{" + ".".join((self.inner_scope, *path[1:])) + "}}"}
            default = None if falls_back else "[]"
            if len(path) == 5:
                name = path[4]
                default = section(declared, name, "valueFrom").get("default", default)
            else:
                name = unique(path[3], taken)
                renamed[path] = (*path[:3], "parameters", name)
            extra = {} if default is None else {"default": default}
            outputs.append({"name": name, "valueFrom": source | extra})
        return outputs, renamed, falls_back

    def _check_export(self, reference: ValueReference) -> None:
        """Argo validates the wrapper's outputs, but never looked inside the user's expression."""
        if not reference.in_expression:
            return
        if self.callee is None:
            known = "{{" not in str(self.call.get("templateRef"))
        elif reference.path[3] == "result":
            known = any(map(self.callee.get, ("container", "script", "data", "http")))
        else:
            known = reference.path[4] in named(self.callee, "outputs", "parameters")
        if not known:
            raise LeftAlone(f"{reference.text} is not an output that its template declares")

    def _check_failures(self, falls_back: bool) -> None:
        if falls_back and (self.per_item_when or self.call.get("continueOn")):
            raise LeftAlone("a reader of its outputs has a fallback, and every item may be skipped")
        if self.scope == "tasks" and self.call.get("continueOn") and self._status_is_read():
            raise LeftAlone("others read both its status and its outputs after a failure")

    def _falls_back(self, path: tuple[str, ...]) -> bool:
        """Whether a reader of this output does something of its own when it is absent."""

        def reads(value: object) -> bool:
            return any(each.path == path for each in references(value))

        for output in named(self.parent, "outputs", "parameters").values():
            source = section(output, "valueFrom")
            if reads(source) and (source.get("default") is not None or "??" in str(source)):
                return True
        for call in self.readers:
            if any("??" in text and reads(text) for text in strings(call)):
                return True
            for name, argument in named(call, "arguments", "parameters").items():
                is_whole = sole_tag(argument.get("value")) == ".".join(path)
                if is_whole and len(path) == 5 and self._has_fallback(call, name):
                    return True
        return False

    def _tells_skipped_from_succeeded(self) -> bool:
        tested = bool(self._results_tested() & {"Succeeded", "Skipped"})
        # With a list written out, a false `when` still runs the hooks of the loop as a whole.
        hooked = (self.call.get("hooks") or self.call.get("onExit")) and count_items(self.call)
        return tested or self._status_is_read() or bool(hooked)

    def _guard(self) -> str:
        """A `when` that skips the wrapper if the loop has no items, as Argo skips the loop."""
        if count_items(self.call):
            return ""
        if self.call.get("when") and not self.per_item_when:
            raise LeftAlone("others tell whether it was skipped, by its `when` or an empty list")
        if section(self.call, "withSequence").get("end") is not None:
            return ""
        if not (guard := has_items(self.call)):
            raise LeftAlone("others tell whether it was skipped, and its list may be empty")
        return guard

    def _reads_steps(self) -> bool:
        """Whether the call needs values that may not exist when its `when` is false."""
        rest = {key: value for key, value in self.call.items() if key not in ("when", "hooks")}
        return any(each.path[0] == self.scope for each in references(rest))

    def _results_tested(self) -> set[str]:
        pattern = re.compile(rf"(?<![-\w]){re.escape(self.name)}\.(\w+)")
        return set(pattern.findall(" ".join(str(each.get("depends")) for each in self.others)))

    def _status_is_read(self) -> bool:
        return any(each.path[2:] == ("status",) for each in self._references_to_it())

    def _references_to_it(self) -> list[ValueReference]:
        return list(filter(self._is_about_it, references(self.readers)))

    def _is_about_it(self, reference: ValueReference) -> bool:
        return reference.path[0] == self.scope and reference.path[1:2] in ((), (self.name,))
