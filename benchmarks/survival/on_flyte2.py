"""The table's workflows on Flyte 2, and on all three engines at once."""

import contextlib
import dataclasses
import json
import secrets
from pathlib import Path

from benchmarks.survival.bodies import between
from benchmarks.survival.engines import Ending, Engine, Phase, Protection, Run
from benchmarks.survival.on_argo import OnArgo
from benchmarks.survival.shapes import SINGLE, SLOT, WORK, Workflow
from tests.lab import flyte2
from tests.lab.images import image_root

_TASKS = Path(__file__).with_name("flyte2_tasks.py")
# It puts shell commands around the SDK's own program.
_SHELL = f"""#!/bin/sh
{between('eval "$BODY_BEFORE"', '/usr/bin/a0 "$@"', 'eval "$BODY_AFTER"')}
"""


class OnFlyte2:
    def __init__(self, flyte: flyte2.Flyte2) -> None:
        self._flyte, self._backends = flyte, dict[str, flyte2.Backend]()
        with image_root() as root:
            (root / "shell").mkdir()
            (root / "shell/a0").write_text(_SHELL)
            (root / "shell/a0").chmod(0o755)
            name, env = f"sdk:{secrets.token_hex(3)}", {"PATH": "/shell:/usr/bin:/bin"}
            self._shell = flyte.lab.push_image(name, root, base=flyte.image, env=env)

    def namespace(self) -> str:
        return self._flyte.lab.namespace("flyte2")

    def image(self, *, raises: bool) -> str:
        return self._flyte.image

    def prepare(
        self, namespace: str, workflow: Workflow, protection: Protection | None
    ) -> "Flyte2Run":
        """The first run in a namespace starts its backend, and stops it when it is discarded."""
        stack, extras = contextlib.ExitStack(), workflow.extras
        if namespace not in self._backends:
            self._backends[namespace] = stack.enter_context(self._flyte.backend(namespace))
        needs_a_shell = extras.memory or extras.after != ":"
        spec = {"tolerations": extras.tolerations, "node_selector": extras.selector}
        given = {
            "url": workflow.url,
            "retries": workflow.retries,
            "image": self._flyte.image,
            "work_image": self._shell if needs_a_shell else workflow.images[WORK],
            "cpu": f"{SLOT * workflow.shape.slots_per_pod}m",
            "memory": extras.memory,
            "spec": {key: value for key, value in spec.items() if value},
            "policy": dict(protection.policy) if protection else {},
            "variables": {"BODY_BEFORE": extras.before, "BODY_AFTER": extras.after},
        }
        return Flyte2Run(self._backends[namespace], workflow, json.dumps(given), stack)


class Flyte2Run:
    ceiling = None

    def __init__(
        self, backend: flyte2.Backend, workflow: Workflow, given: str, stack: contextlib.ExitStack
    ) -> None:
        self._backend, self._shape, self._given, self._stack = backend, workflow.shape, given, stack
        self._is_aborted = False

    def launch(self) -> None:
        steps = json.dumps([dataclasses.asdict(step) for step in self._shape.steps])
        call = (WORK, {"key": f"{WORK}-0"}) if self._shape is SINGLE else ("main", {"steps": steps})
        self._run = self._backend.run(_TASKS, *call, env={"SURVIVAL": self._given})

    def ending(self) -> Ending:
        root = self._run.root()
        if self._is_aborted and not root:
            return Ending(Phase.STOPPED)
        if not (ending := flyte2.ending(root)):
            return Ending(Phase.UNFINISHED)
        return Ending(Phase(ending["type"].lower()), ending["message"])

    def command(self, verb: str) -> None:
        assert verb == "abort"
        self._is_aborted = True
        self._run.abort()

    def discard(self) -> None:
        self._stack.close()


class OnAllEngines:
    """The runs `a`, `b` and `c` go to Flyte 2, Flyte 1 and Argo, in one namespace."""

    def __init__(self, flyte2: OnFlyte2, flyte: Engine, argo: OnArgo) -> None:
        self._engines: dict[str, Engine] = {"a": flyte2, "b": flyte, "c": argo}
        self._argo = argo.argo

    def namespace(self) -> str:
        return self._argo.let_steps_run(self._engines["b"].namespace())

    def image(self, *, raises: bool) -> str:
        return ""

    def prepare(self, namespace: str, workflow: Workflow, protection: Protection | None) -> Run:
        engine = self._engines[workflow.url.rpartition("/")[2]]
        workflow.images = dict.fromkeys(workflow.images, engine.image(raises=False))
        return engine.prepare(namespace, workflow, protection)
