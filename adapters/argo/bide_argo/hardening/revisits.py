"""The links and joins that keep `argo retry` and `argo resubmit --memoized` working.

`argo retry` reopens the nested template that comes before a failed task, though it succeeded.
Argo then looks at a task only through an unfinished one that depends on it directly, and a nested
DAG also waits for every node after it. Three things that bide adds would so hang the workflow:

- A loop's wrapper, if the failure is two tasks further on. Each last task after the wrapper is
  made to depend on it directly. The wrapper is made of steps, which wait for nothing after them.
- The Retry node of a task right after a nested DAG. It outlives `argo retry`, so that DAG ends
  only after the task, when nothing looks at it. A join, which is a task that runs no pod, is
  added after both.
- The Retry node of a task right before one that has none. `resubmit --memoized` reopens every
  Retry node, but no pod that succeeded. Here too a join is added after both.

None of this changes what runs, provided that a failure before those tasks is a failure of the DAG.
Where it is not, the loop stays, or the task after the nested DAG gets no retries.
"""

import re

from bide_argo.hardening.strategy import has_users_clause, is_hardened
from bide_argo.workflows.catalog import Catalog, Use
from bide_argo.workflows.graph import dependencies, later_than
from bide_argo.workflows.manifest import (
    MOST_TASKS,
    POD_KINDS,
    Data,
    LeftAlone,
    Manifest,
    Topic,
    calls,
    is_loop,
    record,
    refuses,
    section,
    set_record,
    unique,
)

JOIN_ROLE = "join"
RUNS_AFTER_FAILURE = re.compile(r"\.(Failed|Errored|Omitted)\b|!|\|\|")
NOT_FOR_A_NEW_TEMPLATE = (
    *("inputs", "outputs", "memoize", "synchronization", "metrics"),
    *("parallelism", "failFast", "daemon", "steps", "dag"),
)
_JOIN = "bide-join"


def check_failure_is_final(parent: Data, task: Data) -> None:
    """Raise LeftAlone unless the DAG fails whenever this task, or one after it, does."""
    if section(parent, "dag").get("target"):
        raise LeftAlone("its DAG has a target")
    later = later_than(parent, task["name"])
    for each in calls(parent):
        follows = each["name"] in later
        if follows and RUNS_AFTER_FAILURE.search(str(each.get("depends"))):
            raise LeftAlone(f"{each['name']} can run after a failure")
        if (follows or each is task) and each.get("continueOn"):
            raise LeftAlone(f"{each['name']} has continueOn")


def link_last_tasks(parent: Data, name: str) -> list[str]:
    """Make each last task after `name` depend on it directly, and name those that did not."""
    later = later_than(parent, name)
    awaited = {each for task in calls(parent) for each in dependencies(task)}
    linked = []
    for task in calls(parent):
        if task["name"] in later - awaited and name not in dependencies(task):
            if task.get("depends"):
                task["depends"] = f"{task['depends']} && {name}"
            else:
                task["dependencies"].append(name)
            linked.append(task["name"])
    return linked


def unlink(parent: Data, name: str, linked: object) -> None:
    """Undo `link_last_tasks`, in each task that still has another dependency."""
    for task in calls(parent):
        if isinstance(linked, list) and task["name"] in linked:
            if isinstance(task.get("depends"), str):
                task["depends"] = re.sub(rf" && {re.escape(name)}(?![-\w.])", "", task["depends"])
            elif name in (task.get("dependencies") or ())[1:]:
                task["dependencies"].remove(name)


def add_joins(manifest: Manifest, catalog: Catalog) -> None:
    """Add a join to each DAG in which bide's retries would hide a task from Argo."""
    join = None
    for parent in [each for each in manifest.templates if each.get("dag")]:
        if not (awaited := _to_join(manifest, catalog, parent)):
            continue
        join = join or _new_join(manifest)
        tasks = calls(parent)
        task: Data = {"name": unique(_JOIN, {each["name"] for each in tasks}), "template": join}
        if any(each.get("depends") for each in tasks):  # Argo allows one form in a DAG
            tasks.append(task | {"depends": " && ".join(awaited)})
        else:
            tasks.append(task | {"dependencies": awaited})
        text = f"task {task['name']} runs no pod, and keeps Argo's retry and resubmit working"
        manifest.note(parent["name"], Topic.RETRIES, text)


def check_argo_retry_survives(catalog: Catalog, use: Use) -> None:
    """Raise LeftAlone if a first retry strategy here needs a join, and none can be added."""
    if not use.parent.get("dag") or "name" not in use.call or is_loop(use.call):
        return
    tasks = catalog.once(_by_name, use.parent)
    for before in (tasks[name] for name in dependencies(use.call) if name in tasks):
        # A template that is not among the inputs is only suspected, and gets a warning.
        resolved = catalog.resolve(use.caller, before)
        if resolved and _may_run_a_dag(use.caller, catalog, before):
            try:
                _check_can_join(use.caller, catalog, use.parent, before, use.call)
            except LeftAlone as reason:
                raise LeftAlone(
                    f"it follows the nested DAG {before['name']}, where a retry strategy would "
                    f"hang `argo retry`, and no task can be added to prevent that: {reason}"
                ) from None


def remove_joins(manifest: Manifest) -> None:
    """Undo `add_joins`, unless the user has made a task depend on one."""
    joins = {each["name"] for each in manifest.templates if record(each).get("role") == JOIN_ROLE}
    used = set()
    for parent in manifest.templates if joins else ():
        awaited = {each for task in calls(parent) for each in dependencies(task)}
        if parent.get("dag"):
            calls(parent)[:] = [
                task
                for task in calls(parent)
                if task.get("template") not in joins or task["name"] in awaited
            ]
        used |= {task.get("template") for task in calls(parent)}
    manifest.templates[:] = [t for t in manifest.templates if t["name"] not in joins - used]


def _by_name(parent: Data) -> dict[str, Data]:
    return {task["name"]: task for task in calls(parent)}


def _has_join(parent: Data) -> bool:
    return any(task["name"].startswith(_JOIN) for task in calls(parent))


def _may_outlast_a_failure(parent: Data) -> bool:
    """Whether `check_failure_is_final` can refuse any task of this DAG."""
    return bool(section(parent, "dag").get("target")) or any(
        task.get("continueOn") or RUNS_AFTER_FAILURE.search(str(task.get("depends")))
        for task in calls(parent)
    )


def _to_join(manifest: Manifest, catalog: Catalog, parent: Data) -> list[str]:
    tasks = _by_name(parent)
    awaited: dict[str, None] = {}
    joined = {
        name
        for task in tasks.values()
        if (found := catalog.resolve(manifest, task)) and record(found[1]).get("role") == JOIN_ROLE
        for name in dependencies(task)
    }
    for task in tasks.values():
        for before in (tasks[name] for name in dependencies(task) if name in tasks):
            if {before["name"], task["name"]} <= joined or not _hides(
                manifest, catalog, before, task
            ):
                continue
            try:
                _check_can_join(manifest, catalog, parent, before, task)
            except LeftAlone as reason:
                _warn(manifest, parent, before["name"], reason)
            else:
                awaited |= dict.fromkeys([before["name"], task["name"]])
    return list(awaited)


def _hides(manifest: Manifest, catalog: Catalog, before: Data, task: Data) -> bool:
    """Whether `task` can end with `before` reopened, where it could not before hardening."""
    first, second = ((catalog.resolve(manifest, each) or (None, {}))[1] for each in (before, task))
    if is_loop(task):
        return False
    if _has_only_our_retries(second):
        return _may_run_a_dag(manifest, catalog, before)
    is_bare = any(map(second.get, POD_KINDS)) and second.get("retryStrategy") is None
    return is_bare and (_has_only_our_retries(first) or "role" in record(first))


def _has_only_our_retries(template: Data) -> bool:
    strategy = section(template, "retryStrategy")
    return is_hardened(strategy) and not has_users_clause(strategy)


def _may_run_a_dag(manifest: Manifest, catalog: Catalog, call: Data) -> bool:
    pending, seen = [(manifest, call)], set()
    while pending:
        found = catalog.resolve(*pending.pop())
        if not found or found[1].get("dag") is not None:
            return True
        holder, template = found
        if id(template) not in seen:
            seen.add(id(template))
            pending += ((holder, each) for each in calls(template))
    return False


def _check_can_join(
    manifest: Manifest, catalog: Catalog, parent: Data, before: Data, task: Data
) -> None:
    """Raise LeftAlone unless a join after these two tasks would change nothing."""
    if manifest.refuses or refuses(parent):
        raise LeftAlone("its DAG refuses hardening")
    if not catalog.once(_has_join, parent):
        if len(calls(parent)) == MOST_TASKS:
            raise LeftAlone(f"Argo allows {MOST_TASKS} tasks in a DAG, and this needs one more")
        if not any(record(each).get("role") == JOIN_ROLE for each in manifest.templates[-1:]):
            manifest.check_room()
    if task.get("hooks") or task.get("onExit"):
        raise LeftAlone(f"{task['name']} has hooks")
    if catalog.once(_may_outlast_a_failure, parent):
        check_failure_is_final(parent, before)
    for use in catalog.uses(parent):
        for key in filter(section(use.root, "templateDefaults").get, NOT_FOR_A_NEW_TEMPLATE):
            raise LeftAlone(f"a new template would inherit {key} from templateDefaults")


def _new_join(manifest: Manifest) -> str:
    template: Data = {"name": manifest.free_name(_JOIN)}
    set_record(template, role=JOIN_ROLE)
    manifest.templates.append(template | {"suspend": {"duration": "0"}})
    return str(template["name"])


def _warn(manifest: Manifest, parent: Data, name: str, reason: LeftAlone) -> None:
    text = (
        "with the new retries, `argo retry` or `resubmit --memoized` can hang after this task, "
        f"and no task can be added to prevent that: {reason}"
    )
    manifest.note(f"{parent['name']}.{name}", Topic.RETRIES, text)
