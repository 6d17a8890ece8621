"""One of a row's two runs: its namespace, its workflows, and the playing of its faults."""

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

from benchmarks.survival.bodies import Bodies, Body, Fate
from benchmarks.survival.engines import Ending, Engine, Phase, Protection, Run
from benchmarks.survival.installation import Installation
from benchmarks.survival.record import Launch, Record
from benchmarks.survival.server import Server, Why
from benchmarks.survival.shapes import WORK, Extras, Shape, Workflow
from tests.lab.api import ApiError, Json
from tests.lab.cluster import Lab
from tests.mutator.helpers import protect
from tests.runner.helpers import Space
from tests.serving import has_exited

if TYPE_CHECKING:
    from benchmarks.survival.outage import Outage
    from benchmarks.survival.row import Row

T = TypeVar("T")

# The labels of a row's own runs, and of those that a parent's body launches.
_LABELS, _CHILDREN = "abcd", "children"
_POLL = 1.0
# After a run has ended, a waiting pod starts at the kubelet's next try. That can take minutes.
_LINGER = 180.0
# Time enough for a larger pod to have had quota kept for it.
_BEFORE_CHILDREN = 25.0


class Side:
    """Faults change `work_image` and `extras` before the workflows are prepared."""

    def __init__(self, lab: Lab, engine: Engine, row: "Row", *, with_bide: bool) -> None:
        self.lab, self.row, self.with_bide = lab, row, with_bide
        self._engine = engine
        self.namespace = engine.namespace()
        self.work_image = engine.image(raises=row.raises)
        self.extras = Extras()
        self.server: Server | Installation | None = None
        self.before_launch: list[Callable[[], None]] = []
        self.runs: dict[str, Run] = {}
        self.launches: list[Launch] = []
        # When bide could not act, as it or the API server was down.
        self.down: list[tuple[float, float]] = []
        # Set once the workflows have ended for the last time, or have had all their time.
        self.over = threading.Event()

    def play(self, outage: "Outage | None") -> Record:
        """Run the row's workflows through its faults, and tell what happened."""
        with contextlib.ExitStack() as stack:
            self.space = stack.enter_context(Space(self.lab.api, self.namespace))
            self.bodies, self.outage = Bodies(self.lab), outage
            stack.callback(self._clear)
            threads = stack.enter_context(ThreadPoolExecutor(len(self.row.faults) + 1))
            stack.callback(self.over.set)
            plays = [fault.arm(self) for fault in self.row.faults]
            self._arm_shape()
            why = self.why = self._start_bide(stack) if self.with_bide else None
            prepared = {
                x: self.prepare(x, self.row.shape) for x in _LABELS[: self.row.shape.copies]
            }
            if outage:
                outage.wait_for_all()
            for strike in self.before_launch:
                strike()
            self.launches.append(Launch(time.time(), from_scratch=True))
            for label, run in prepared.items():
                self.launch(label, run)
            playing = [threads.submit(play) for play in plays]
            ending, fired = self._follow()
            self.over.set()
            fired |= {
                f.name: each.result() for f, each in zip(self.row.faults, playing, strict=True)
            }
            if ending.phase is not Phase.UNFINISHED:
                self._linger()
            return self._record(ending, fired, why)

    def prepare(self, label: str, shape: Shape) -> Run:
        images = dict.fromkeys(shape.tasks(), self._engine.image(raises=False))
        images[WORK] = self.work_image
        url = f"{self.bodies.url}/{label}"
        workflow = Workflow(shape, url, self.row.retries, images, self.extras)
        row, is_edited = self.row, self.with_bide and not self.row.unedited
        protection = Protection(row.policy, row.flags, row.maps) if is_edited else None
        return self._engine.prepare(self.namespace, workflow, protection)

    def launch(self, label: str, run: Run) -> None:
        self.call(run.launch)
        self.runs[label] = run

    def wait(self, holds: Callable[[], object], timeout: float = float("inf")) -> bool:
        """Wait until `holds`. False if the side is over first, or the time is up."""
        deadline = time.monotonic() + timeout
        while not holds():
            if self.over.wait(0.25) or time.monotonic() > deadline:
                return False
        return True

    def call(self, request: Callable[[], T]) -> T:
        """Call the API server, and again for as long as it is down."""
        deadline = time.monotonic() + 300
        while True:
            try:
                return request()
            except OSError as error:
                refused = isinstance(error, ApiError) and error.code < 500 and error.code != 429
                if refused or time.monotonic() > deadline:
                    raise
                time.sleep(_POLL)

    def own_pods(self) -> list[Json]:
        """The last state of every pod that an engine or bide has made here, but for stand-ins."""
        owned = (pod for pod in self.space.log.pods() if pod["metadata"].get("ownerReferences"))
        return [pod for pod in owned if not pod["spec"].get("schedulingGates")]

    def _start_bide(self, stack: contextlib.ExitStack) -> Why:
        if self.row.shares_the_installation:
            policy = self.row.policy if self.row.unedited else None
            protect(self.lab.api, self.namespace, policy=policy or None)
        elif self.server is None:
            kind = Installation if self.row.unedited else Server
            self.server = kind(self.lab, self.namespace, self.row.serve)
            self.server.start()
            stack.callback(self.server.stop)
        why = Why(self.lab, self.namespace)
        stack.callback(why.stop)
        return why

    def _arm_shape(self) -> None:
        shape = self.row.shape
        if shape.is_gang:
            self.bodies.hooks.append(self._wait_for_gang)
        if shape.children:
            children, once = self.prepare(_CHILDREN, shape.children), threading.Lock()

            def wait_for_children(body: Body) -> None:
                if body.run in _LABELS:
                    if once.acquire(blocking=False) and not self.over.wait(_BEFORE_CHILDREN):
                        self.launch(_CHILDREN, children)
                    self.wait(lambda: len(self._done(_CHILDREN)) == len(shape.children.bodies()))

            self.bodies.hooks.append(wait_for_children)

    def _wait_for_gang(self, body: Body) -> None:
        def all_here() -> bool:
            here = [x for x in self.bodies.all() if x.run == body.run]
            keys = {x.key for x in here if x.fate in (Fate.UNDECIDED, Fate.SUCCEEDED)}
            return len(keys) == len(self.row.shape.bodies())

        self.wait(all_here)

    def _done(self, label: str) -> set[str]:
        return {x.key for x in self.bodies.all() if x.run == label and x.fate is Fate.SUCCEEDED}

    def _follow(self) -> tuple[Ending, dict[str, bool]]:
        """Wait for the end. If the row has a command for a failed run, give it and wait again."""
        ending = self._await_end()
        if not (command := self.row.then):
            return ending, {}
        if failed := ending.phase is Phase.FAILED:
            self.launches.append(Launch(time.time(), from_scratch=command == "relaunch"))
            for run in self.runs.values():
                run.command(command)
            ending = self._await_end()
        return ending, {command: failed}

    def _await_end(self) -> Ending:
        launch, endings = self.launches[-1], {}
        while time.time() < launch.began + self.row.patience:
            time.sleep(_POLL)
            for label, run in list(self.runs.items()):
                if label not in launch.ended:
                    endings[label] = self.call(run.ending)
                    if endings[label].phase is not Phase.UNFINISHED:
                        launch.ended[label] = time.time()
            if len(launch.ended) == len(self.runs):
                break
        worst = max((each.phase for each in endings.values()), key=list(Phase).index)
        return Ending(worst, "\n".join(each.message for each in endings.values()))

    def _waiting_pods(self) -> list[str]:
        pods = self.call(self.space.pods)
        waiting = (p["metadata"] for p in pods if p["status"]["phase"] == "Pending")
        return [meta["name"] for meta in waiting if meta.get("ownerReferences")]

    def _linger(self) -> None:
        """The faults have cleared by now. Give what was left behind its chance to run."""
        deadline = time.monotonic() + _LINGER
        time.sleep(10)
        while self._waiting_pods() and time.monotonic() < deadline:
            time.sleep(2 * _POLL)
        time.sleep(3)

    def _record(self, ending: Ending, fired: dict[str, bool], why: Why | None) -> Record:
        ended = ending.phase is not Phase.UNFINISHED
        return Record(
            ending=ending,
            launches=self.launches,
            bodies=self.bodies.all(),
            fired=fired,
            most_pods=self.space.log.most_live(_run_of, is_done=has_exited),
            ceiling=self.runs[_LABELS[0]].ceiling,
            pods=len(self.own_pods()),
            left_behind=self._waiting_pods() if ended else [],
            logs=self._logs_of_failed_pods() if self.row.keeps_logs else [],
            reports=why.reports[:] if why else [],
            down=self.down,
            crash=self._crash(why),
            complaints=[text for fault in self.row.faults for text in fault.complaints(self)],
        )

    def _logs_of_failed_pods(self) -> list[str]:
        ran = {body.pod for body in self.bodies.all() if body.fate is Fate.BUG}
        kept = ran & {pod["metadata"]["name"] for pod in self.space.pods()}
        return [self.lab.api.logs(name, self.namespace) for name in kept]

    def _crash(self, why: Why | None) -> str:
        if why and not why.is_alive():
            return "bide why --watch ended"
        return self.server.crash() if self.server else ""

    def _clear(self) -> None:
        """Leave nothing that would load the engines or the node for the rows that follow."""
        for run in self.runs.values():
            self.call(run.discard)
        self.call(
            lambda: self.lab.api.request("DELETE", f"/api/v1/namespaces/{self.namespace}/pods")
        )


def _run_of(pod: Json) -> str:
    """The run that a pod belongs to, by the label that its engine gives it."""
    meta = pod["metadata"]
    labels = meta.get("labels", {})
    names = ("workflows.argoproj.io/workflow", "execution-id", "flyte.org/run")
    return next((labels[name] for name in names if name in labels), meta["uid"])
