"""Two exact budgets: bide's retries on the pod's template, and the user's on a wrapper around it.

The wrapper is a DAG, which keeps Failed apart from Error. It has no exit code, message or result,
and no outputs when it fails, so nesting is only for a template whose callers we can all see, and
which use none of those.
"""

from bide_argo._manifest import (
    Data,
    LeftAlone,
    Manifest,
    calls,
    is_composite,
    put,
    record,
    section,
)
from bide_argo._strategy import original

_ROLE = "retries"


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
