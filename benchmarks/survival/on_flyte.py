"""The table's workflows on Flyte, as native tasks or `Bide` tasks, and Flyte's own commands."""

import secrets
import socket
import threading
from pathlib import Path
from typing import Any

import flytekit
from flytekit.configuration import Config, ImageConfig, SerializationSettings
from flytekit.remote import FlyteRemote
from kubernetes.client import V1Container, V1PodSpec, V1Toleration

import bide_flyte
from benchmarks.survival import flyte_body
from benchmarks.survival.bodies import between, script
from benchmarks.survival.engines import Ending, Phase, Protection
from benchmarks.survival.shapes import NOTIFY, SLOT, SPOT_SETTINGS, WORK, Extras, Step, Workflow
from tests.deploy.installed import HOME
from tests.flyte.connecting import PORT, documented_backend
from tests.lab.api import Json
from tests.lab.cluster import Lab
from tests.lab.flyte import Flyte
from tests.lab.flyte_backend import GRPC_PORT
from tests.lab.flyte_execution import DOMAIN, Execution
from tests.lab.images import BUSYBOX, image_root, place
from tests.lab.servers import Listener, relay

_PHASES = {
    "SUCCEEDED": Phase.SUCCEEDED,
    "FAILED": Phase.FAILED,
    "TIMED_OUT": Phase.FAILED,
    "ABORTED": Phase.STOPPED,
}
_VERSION = "1"
_REAL = "from flytekit.bin.entrypoint import execute_task_cmd as run; run()"
# A shell cannot read the task's inputs. A map gives the item's index in a variable, and any other
# node has it in its name, which is in the paths among the arguments.
_STAND_IN = rf"""#!/bin/sh
case "$*" in
  --help) exit ;;
  *fan_out.resolver*) exec python -c '{_REAL}' "$@" ;;
esac
item=${{FLYTE_K8S_ARRAY_INDEX:-$(echo "$*" | sed 's/.*[-/]item\([0-9][0-9]*\).*/\1/')}}
{between('eval "$BODY_BEFORE"', script("$BODY_URL-$item"), 'eval "$BODY_AFTER"')}
"""


def backend_settings(lab: Lab) -> Json:
    """Flyte's defaults, with the manual's route to the connector and the settings for spot.

    The route leads to a process of bide's if one listens, and otherwise to its pods' Service.
    """

    def connect() -> socket.socket:
        if lab.is_listening(PORT) or not (found := lab.api.get("services", "bide-connector", HOME)):
            return lab.connect(PORT)
        return lab.connect(PORT, found["spec"]["clusterIP"])

    settings = documented_backend(Listener(lab.socket, "127.0.0.1", relay(connect)).port)
    settings["plugins"]["k8s"] = dict(SPOT_SETTINGS)
    return settings


class OnFlyte:
    """With `through_connector`, a protected workflow has `Bide` tasks. Otherwise, native ones."""

    # flytekit compiles a workflow in global state.
    _compiling = threading.Lock()

    def __init__(self, flyte: Flyte, *, through_connector: bool) -> None:
        self.flyte, self._through_connector = flyte, through_connector
        address = f"127.0.0.1:{flyte.lab.forward(GRPC_PORT)}"
        self._config = Config.for_endpoint(address, insecure=True)
        self._light, self._with_flytekit, self._with_both = _push_images(flyte)

    def namespace(self) -> str:
        return self.flyte.namespace()

    def image(self, *, raises: bool) -> str:
        return self._with_flytekit if raises else self._light

    def prepare(
        self, namespace: str, workflow: Workflow, protection: Protection | None
    ) -> "FlyteRun":
        project, name = namespace.removesuffix(f"-{DOMAIN}"), f"survival.w{secrets.token_hex(3)}"
        settings = SerializationSettings(ImageConfig.auto(img_name=self._light), project, DOMAIN)
        if protection and protection.maps:
            workflow.images = {**workflow.images, WORK: self._with_both}
        with self._compiling:
            built = _Builder(workflow, protection, self._through_connector).build(name)
            remote = FlyteRemote(self._config)
            remote.register_workflow(built, settings, _VERSION)
            remote.client._channel.close()  # left open, it pings the server until that complains
        shape = workflow.shape
        cap = shape.cap if len(shape.steps) == 1 else None
        # The user's cap is then the execution's, which a map's items would fill if they could.
        is_connected = protection and self._through_connector
        limit = (shape.cap if protection.maps else cap) if is_connected else None
        return FlyteRun(self.flyte, project, name, cap, limit)


class FlyteRun:
    def __init__(
        self,
        flyte: Flyte,
        project: str,
        workflow: str,
        ceiling: int | None,
        max_parallelism: int | None,
    ) -> None:
        self._limit = {"max_parallelism": max_parallelism} if max_parallelism else {}
        self._flyte, self._project, self._workflow = flyte, project, workflow
        self._execution: Execution | None = None
        self.ceiling = ceiling

    def launch(self) -> None:
        place = {"project": self._project, "domain": DOMAIN}
        plan = place | {"resource_type": "LAUNCH_PLAN", "name": self._workflow, "version": _VERSION}
        self._start("executions", place | {"spec": {"launch_plan": plan, **self._limit}})

    def ending(self) -> Ending:
        assert self._execution
        closure = self._execution.get()["closure"]
        phase = _PHASES.get(closure.get("phase", ""), Phase.UNFINISHED)
        return Ending(phase, (closure.get("error") or {}).get("message", ""))

    def command(self, verb: str) -> None:
        assert self._execution
        if verb == "abort":
            self._execution.abort()
        else:
            last = {"project": self._project, "domain": DOMAIN, "name": self._execution.name}
            self._start(f"executions/{verb}", {"id": last})

    def discard(self) -> None:
        if self._execution and self.ending().phase is Phase.UNFINISHED:
            self._execution.abort()

    def _start(self, path: str, request: Json) -> None:
        flyte, name = self._flyte, f"e{secrets.token_hex(4)}"
        flyte.admin.call("POST", path, json=request | {"name": name})
        self._execution = Execution(flyte.lab, flyte.admin, self._project, name)


class _Builder:
    """Makes flytekit's objects for a shape. A loop over a group becomes a sub-workflow an item."""

    def __init__(
        self, workflow: Workflow, protection: Protection | None, through_connector: bool
    ) -> None:
        self._workflow, self._protection = workflow, protection
        self._through_connector = bool(protection) and through_connector
        self._maps = bool(protection and protection.maps)

    def build(self, name: str) -> Any:
        built = self._group(name, self._workflow.shape.steps, "")
        if self._workflow.shape.has_exit_handler:
            handler = self._group(f"{name}.finally", (Step(NOTIFY),), "")
            built.add_on_failure_handler(handler)
        return built

    def _group(self, name: str, steps: tuple[Step, ...], prefix: str) -> Any:
        group, nodes = flytekit.Workflow(name), {}
        for step in steps:
            nodes[step.name] = list(self._nodes(group, step, prefix))
            for earlier in (node for each in step.after for node in nodes[each]):
                for node in nodes[step.name]:
                    earlier.runs_before(node)
        return group

    def _nodes(self, group: Any, step: Step, prefix: str) -> Any:
        if step.steps:
            for item in range(step.width):
                inner = f"{step.name}-{item}."
                name = f"{group.name}.{step.name}{item}"
                yield group.add_entity(self._group(name, step.steps, prefix + inner))
            return
        task = self._task(f"{group.name}.{step.name}", step, prefix)
        if step.width > 1 and self._maps:
            mapped = bide_flyte.map_task(task, self._workflow.shape.cap, connector=True)
            yield group.add_entity(mapped, item=list(range(step.width)))
        elif step.width == 1 or self._through_connector:  # the items of a map would be native pods
            for item in range(step.width):
                node = group.add_entity(task, item=item)
                yield node.with_overrides(node_name=f"{step.name}-item{item}")
        else:
            mapped = flytekit.map_task(task, concurrency=self._workflow.shape.cap)
            mapped._name = task.name
            yield group.add_entity(mapped, item=list(range(step.width)))

    def _task(self, name: str, step: Step, prefix: str) -> Any:
        workflow, policy = self._workflow, self._protection.policy if self._protection else {}
        cpu = f"{SLOT * workflow.shape.slots_per_pod}m"
        url, retries = (
            f"{workflow.url}/{prefix}{step.name}",
            workflow.retries * (step.name != NOTIFY),
        )
        options = flyte_body.options(
            workflow.images[step.name], url, cpu, retries, is_item=self._maps
        )
        if step.name == WORK:
            _add_extras(options, workflow.extras)
        task = flytekit.task(
            flyte_body.body.task_function,
            task_config=bide_flyte.Bide(**policy) if self._through_connector else None,
            **options,
            interruptible=workflow.extras.on_spot or None,
            pod_template=_pod_template(workflow.extras) if step.name == WORK else None,
        )
        task._name = name  # one function serves every step, and Flyte tells tasks apart by name
        if policy and not self._through_connector:
            return bide_flyte.guarded(**policy)(task)
        return task


def _add_extras(options: Json, extras: Extras) -> None:
    options["environment"] |= {"BODY_BEFORE": extras.before, "BODY_AFTER": extras.after}
    if extras.memory:
        options["requests"].mem = options["limits"].mem = extras.memory


def _pod_template(extras: Extras) -> flytekit.PodTemplate | None:
    inits = [
        V1Container(name=name, image=BUSYBOX, command=["sh", "-c", text])
        for name, text in extras.init_scripts.items()
    ]
    # Flyte itself gives an `interruptible` task its tolerations.
    tolerations = [] if extras.on_spot else [V1Toleration(**x) for x in extras.tolerations]
    spec = V1PodSpec(
        containers=[], init_containers=inits, tolerations=tolerations, node_selector=extras.selector
    )
    return flytekit.PodTemplate(pod_spec=spec) if inits or tolerations or extras.node else None


def _push_images(flyte: Flyte) -> tuple[str, str, str]:
    """A light image, in which a shell script stands for flytekit's start, and two with flytekit.

    Python and flytekit take seconds of processor time to start, which two cores cannot spare. So
    in the last image, flytekit runs only the task that makes the items of a map.
    """
    lab = flyte.lab
    with image_root() as stand_in, image_root() as code:
        (stand_in / "usr/bin").mkdir(parents=True)
        for program in ("pyflyte-execute", "pyflyte-map-execute"):
            (stand_in / "usr/bin" / program).write_text(_STAND_IN)
            (stand_in / "usr/bin" / program).chmod(0o755)
        module = Path(*flyte_body.__name__.split(".")).with_suffix(".py")
        place(flyte_body.__file__, code / "root" / module)
        real = lab.push_image(f"task:{secrets.token_hex(3)}", code, base=flyte.image)
        light = lab.push_image(f"light:{secrets.token_hex(3)}", stand_in)
        return light, real, lab.push_image(f"task:{secrets.token_hex(3)}", stand_in, base=real)
