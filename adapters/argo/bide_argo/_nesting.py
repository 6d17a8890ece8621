"""Two exact budgets: bide's retries on the pod's template, and the user's on a wrapper around it.

The wrapper is a DAG, which keeps Failed apart from Error. It has no exit code, message or result,
and no outputs when it fails, so nesting is only for a template whose callers we can all see, and
which use none of those.
"""

from bide_argo._catalog import Catalog, Use
from bide_argo._manifest import (
    Data,
    LeftAlone,
    Manifest,
    calls,
    fresh,
    is_composite,
    named,
    put,
    record,
    refuses,
    section,
    set_record,
)
from bide_argo._references import references
from bide_argo._strategy import original, retry_policy

_ROLE = "retries"
_TIED_TO_THE_NODE = (
    "outputs",
    "memoize",
    "synchronization",
    "metrics",
    "timeout",
    "pendingTimeout",
)
_NODE_NAMES = (("steps", "name"), ("tasks", "name"), ("node", "name"))


def nest(manifest: Manifest, template: Data, catalog: Catalog) -> str | None:
    """Move the template's strategy to a new wrapper, and name it. None if that would show."""
    if not _keeps_meaning(manifest, template, catalog):
        return None
    try:
        name = manifest.free_name(f"{template['name']}-retries")
    except LeftAlone:
        return None
    parameters = named(template, "inputs", "parameters")
    artifacts = named(template, "inputs", "artifacts")
    inputs = {
        "parameters": [fresh(each) for each in parameters.values()],
        "artifacts": [{"name": each} for each in artifacts],
    }
    arguments = {
        "parameters": [{"name": n, "value": f"{{{{inputs.parameters.{n}}}}}"} for n in parameters],
        "artifacts": [{"name": n, "from": f"{{{{inputs.artifacts.{n}}}}}"} for n in artifacts],
    }
    task: Data = {"name": template["name"], "template": template["name"]}
    wrapper: Data = {"name": name}
    set_record(wrapper, role=_ROLE)
    wrapper |= {key: value for key, value in template.items() if key == "retryStrategy"}
    del template["retryStrategy"]
    if parameters or artifacts:
        wrapper["inputs"] = {key: value for key, value in inputs.items() if value}
        task["arguments"] = {key: value for key, value in arguments.items() if value}
    wrapper["dag"] = {"tasks": [task]}
    for use in catalog.uses(template):
        use.call["template"] = name
    manifest.add_template(wrapper, after=template)
    return name


def unnest(manifest: Manifest) -> None:
    """Undo `nest`, so that it starts from the template as it is now.

    A wrapper to which the user has added anything is theirs, and stays.
    """
    names = {}
    for wrapper in [each for each in manifest.templates if record(each).get("role") == _ROLE]:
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


def _keeps_meaning(manifest: Manifest, template: Data, catalog: Catalog) -> bool:
    strategy = template.get("retryStrategy")
    if manifest.is_library or strategy is None or any(map(template.get, _TIED_TO_THE_NODE)):
        return False
    if strategy.get("expression") or strategy.get("affinity") is not None:
        return False
    if retry_policy(strategy) == "OnTransientError" or "maxDuration" in section(
        strategy, "backoff"
    ):
        return False
    for artifact in named(template, "inputs", "artifacts").values():
        if artifact.keys() - {"name", "path", "mode", "recurseMode"}:
            return False
    if any(each.path[0] == "pod" for each in references(template.get("inputs"))):
        return False
    if any(each.path[:2] in _NODE_NAMES for each in references(template)):
        return False
    if manifest in catalog.chooses_at_run_time:
        return False
    return all(_sees_only_the_phase(use, catalog) for use in catalog.uses(template))


def _sees_only_the_phase(use: Use, catalog: Catalog) -> bool:
    if use.in_handler or use.call.get("inline") or use.root.get("templateDefaults"):
        return False
    if not use.parent:  # a workflow's message is its entrypoint's, and a DAG has none
        return False
    if refuses(use.parent) or any(e.path[:2] in _NODE_NAMES for e in references(use.call)):
        return False
    readers = [use.call, *catalog.readers(use.parent, use.call["name"]), use.parent.get("outputs")]
    return all(
        each.path[2:] == ("status",)
        for each in references([readers, use.root.get("volumes")])
        if each.path[0] in ("steps", "tasks") and each.path[1:2] in ((), (use.call["name"],))
    )
