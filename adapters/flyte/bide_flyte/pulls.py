"""The init container in which the Mutator has a native pod make its pull.

Flyte gives up on a regular container that cannot start, after 3 minutes for a pull and at once for
a missing Secret. It does not look at init containers. So a copy of the task's container goes last
among them, and waits in its place. The copy asks flytekit's program for its help text, which is the
one command that the image is sure to have.
"""

from typing import Any

from bide.adapter import PULL_CONTAINER
from bide.adapter.mutate import WAITS_FOR_LABEL, Changes

Container = dict[str, Any]

_PROGRAMS = ("pyflyte-execute", "pyflyte-fast-execute", "pyflyte-map-execute")
_HELP = "--help"
# The image's entrypoint runs in the copy too, so it gets all that it has in the task's container.
_COPIED = (
    *("image", "imagePullPolicy", "workingDir", "env", "envFrom"),
    *("volumeMounts", "volumeDevices", "securityContext"),
)


def pull_first(manifest: dict[str, Any], home: str) -> Changes:
    """Add the init container, if the pod allows it. `home` is bide's own namespace."""
    spec, labels = manifest["spec"], manifest["metadata"].setdefault("labels", {})
    labels.pop(WAITS_FOR_LABEL, None)
    if why := _take_back(spec) or _obstacle(spec):
        return Changes(left=[f"it is left to the Watcher, as {why}"])
    [main] = spec["containers"]
    spec["initContainers"] = [*spec.get("initContainers", ()), _copy_of(main)]
    # Flyte's 3 minutes run from the pod's start, so one more refusal would now end the attempt.
    main["imagePullPolicy"] = "IfNotPresent"
    labels[WAITS_FOR_LABEL] = home
    return Changes([f"the init container {PULL_CONTAINER} makes the task's pull"])


def _take_back(spec: dict[str, Any]) -> str:
    """Undo an earlier call, as other webhooks have had their turn since. Says if one objects."""
    inits = spec.get("initContainers", [])
    ours = next(
        (x for x in inits if x["name"] == PULL_CONTAINER and _words(x)[1:] == [_HELP]), None
    )
    if ours is None:
        return ""
    inits.remove(ours)
    if not inits:
        del spec["initContainers"]
    program = _words(ours)[:1]
    main: Container = next((x for x in spec["containers"] if _words(x)[:1] == program), {})
    # To set the policy once more would have the admission plugin AlwaysPullImages refuse the pod.
    if main.get("imagePullPolicy") == "Always":
        return "the cluster has every container pull its image"
    main["imagePullPolicy"] = ours.get("imagePullPolicy")
    return ""


def _obstacle(spec: dict[str, Any]) -> str:
    main, *others = spec["containers"]
    if not any(_words(each)[:1] == [name] for each in (main, *others) for name in _PROGRAMS):
        return "it does not run flytekit, so bide knows no command that its image has"
    if others:
        return "it has other containers, for which its image's entrypoint might wait"
    if main.get("imagePullPolicy") == "Never":
        return "its image is never pulled"
    if any(each["name"] == PULL_CONTAINER for each in (main, *spec.get("initContainers", ()))):
        return f"it has a container of its own called {PULL_CONTAINER}"
    return ""


def _words(container: Container) -> list[str]:
    return [*container.get("command", ()), *container.get("args", ())]


def _copy_of(main: Container) -> Container:
    program = _words(main)[0]
    words = {"command": [program], "args": [_HELP]} if main.get("command") else {}
    # With the same amounts, the pod keeps its charge against a quota and its class of service.
    amounts = {key: value for key, value in main.get("resources", {}).items() if key != "claims"}
    return {
        "name": PULL_CONTAINER,
        **{key: main[key] for key in _COPIED if key in main},
        **(words or {"args": [program, _HELP]}),
        "resources": amounts,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
