"""The removal of an earlier hardening's limits and wrappers, which gives back the original.

Whatever the user has edited since is theirs, and stays.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from bide_argo.hardening.forwarding import move_back
from bide_argo.hardening.revisits import remove_joins, unlink
from bide_argo.hardening.strategy import NO_RETRIES, original
from bide_argo.hardening.wrapper import ROLE, has_items
from bide_argo.workflows.manifest import (
    RECORD_ANNOTATION,
    Data,
    LeftAlone,
    Manifest,
    calls,
    is_composite,
    named,
    put,
    record,
    section,
    set_record,
    strings,
    unannotate,
)
from bide_argo.workflows.references import rename, sole_tag

_RETRIES_ROLE = "retries"
_OF_A_WRAPPER = {"name", "metadata", "retryStrategy", "inputs", "outputs", "steps", "dag"}
_OF_ITS_CALLER = {"name", "template", "arguments", "when", "depends", "dependencies", "continueOn"}


def undo(manifests: Sequence[Manifest]) -> None:
    """Restore the structure and the limits of each workflow. Strategies are restored apart."""
    elsewhere = {name for manifest in manifests for name in _named_by_reference(manifest)}
    for manifest in manifests:
        _restore_limits(manifest)
        remove_joins(manifest)
        _unnest(manifest)
        _restore_inline_strategies(manifest)
        _unwrap_loops(manifest, elsewhere)


def _named_by_reference(manifest: Manifest) -> list[object]:
    steps = (call for template in manifest.templates for call in calls(template))
    names = [section(call, "templateRef").get("template") for call in steps]
    if manifest.spec.get("workflowTemplateRef"):
        names.append(manifest.spec.get("entrypoint"))
    return list(map(str, names))


def _restore_limits(manifest: Manifest) -> None:
    for holder, noted in ((manifest.spec, manifest.data), *((t, t) for t in manifest.templates)):
        written = record(noted)
        if "parallelism" not in written:
            continue
        kept = {key: written[key] for key in ("role", "linked") if key in written}
        if "parallelism" in holder and holder["parallelism"] == written["parallelism"]:
            if isinstance(written.get("was"), int):
                holder["parallelism"] = written["was"]
            else:
                del holder["parallelism"]
        if kept:
            set_record(noted, **kept)
        else:
            unannotate(noted, "metadata", RECORD_ANNOTATION)


def _restore_inline_strategies(manifest: Manifest) -> None:
    """An inline template moves with its loop, and whether it can depends on what it reads."""
    for template in manifest.templates:
        for inline in filter(None, (call.get("inline") for call in calls(template))):
            with suppress(LeftAlone):
                if (own := original(inline.get("retryStrategy")).own) is not None:
                    inline["retryStrategy"] = own


def _unwrap_loops(manifest: Manifest, elsewhere: set[object]) -> None:
    wrappers = [each for each in manifest.templates if record(each).get("role") == ROLE]
    if not wrappers:
        return
    mentions = Counter(strings(manifest.spec))
    callers = {c.get("template"): (t, c) for t in manifest.templates for c in calls(t)}
    for wrapper in reversed(wrappers):
        name = wrapper["name"]
        if mentions[name] == 2 and name in callers and name not in elsewhere:
            try:
                _unwrap(wrapper, *callers[name])
            except LeftAlone:
                continue
            manifest.templates[:] = [each for each in manifest.templates if each is not wrapper]


def _unwrap(wrapper: Data, parent: Data, outer: Data) -> None:
    """Put a wrapper's loop in the place of the call to it. Raises LeftAlone before any change."""
    inner, *others = calls(wrapper) or [{}]
    scope, inner_scope = ("steps" if each.get("steps") else "tasks" for each in (parent, wrapper))
    exported = {
        name: tuple(sole_tag(section(each, "valueFrom").get("parameter")).split("."))
        for name, each in named(wrapper, "outputs", "parameters").items()
    }
    is_as_written = (
        not others
        and inner.get("name") == outer["name"]
        and wrapper.keys() <= _OF_A_WRAPPER
        and wrapper["metadata"].keys() == {"annotations"}
        and len(wrapper["metadata"]["annotations"]) == 1
        and wrapper.get("retryStrategy", NO_RETRIES) == NO_RETRIES
        and section(wrapper, "dag").keys() <= {"tasks"}
        and section(wrapper, "outputs").keys() <= {"parameters"}
        and all(path[:3] == (inner_scope, outer["name"], "outputs") for path in exported.values())
        and outer.keys() <= _OF_ITS_CALLER
    )
    if not is_as_written:
        raise LeftAlone("it has been edited")
    loop = move_back(inner, section(wrapper, "inputs"), section(outer, "arguments"))
    for key, value in outer.items():
        if key in ("template", "arguments") or (key == "when" and value == has_items(loop)):
            continue
        if loop.setdefault(key, value) != value:
            raise LeftAlone("it has been edited")
    outer.clear()
    outer.update(loop)
    unlink(parent, outer["name"], record(wrapper).get("linked"))
    names = {
        (scope, *path[1:3], "parameters", name): (scope, *path[1:])
        for name, path in exported.items()
    }
    readers = [each for each in calls(parent) if each is not outer]
    rename([*readers, section(parent, "outputs")], {a: b for a, b in names.items() if a != b})


def _unnest(manifest: Manifest) -> None:
    """Give back each strategy that the first release moved to a wrapper, `NAME-retries`."""
    names = {}
    for wrapper in [
        each for each in manifest.templates if record(each).get("role") == _RETRIES_ROLE
    ]:
        tasks = calls(wrapper)
        if len(tasks) != 1 or tasks[0].keys() - {"name", "template", "arguments"}:
            continue
        if wrapper.keys() - {"name", "metadata", "retryStrategy", "inputs", "dag"}:
            continue
        inner = next((t for t in manifest.templates if t["name"] == tasks[0].get("template")), None)
        if inner is None or not _is_as_written(inner):
            continue
        inner.pop("retryStrategy", None)
        for key, value in wrapper.items():
            if key == "retryStrategy":
                put(inner, key, value, after="name")
        manifest.templates[:] = [each for each in manifest.templates if each is not wrapper]
        names[wrapper["name"]] = inner["name"]
    if names:
        _redirect(manifest, names)


def _is_as_written(template: Data) -> bool:
    try:
        was = original(template.get("retryStrategy"))
    except LeftAlone:
        return False
    return was.own is None and not was.tuning


def _redirect(manifest: Manifest, names: dict[str, str]) -> None:
    """Rename templates wherever they are called, as the user may have added calls since."""
    holders = [manifest.spec]
    pending = list(manifest.templates)
    while pending:
        for call in calls(pending.pop()):
            holders.append(call)
            if is_composite(section(call, "inline")):
                pending.append(call["inline"])
    holders += [hook for each in holders for hook in section(each, "hooks").values() if hook]
    for holder in holders:
        for key in ("template", "entrypoint", "onExit"):
            if str(holder.get(key)) in names:
                holder[key] = names[holder[key]]
