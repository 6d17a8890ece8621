"""The shapes of workflow that the table runs, described once for all engines."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

# The step that faults strike, unless they name another.
WORK = "work"
# The step of an exit handler, or of Flyte's failure node.
NOTIFY = "notify"
# What one pod asks for, in thousandths of a CPU. Quotas are counted in these slots.
SLOT = 10
# The spot node's name and taint, and its labels: Karpenter's, and one that only Flyte is told of.
SPOT, KARPENTERS_SPOT = "spot", {"karpenter.sh/capacity-type": "spot"}
SITES_SPOT = {"example.com/pool": "cheap"}
# What Flyte adds to the pod of an `interruptible` task.
SPOT_SETTINGS = {
    "interruptible-tolerations": [{"key": SPOT, "operator": "Exists"}],
    "interruptible-node-selector": SITES_SPOT,
}


@dataclass(frozen=True)
class Step:
    """A task, or with `steps` a group of them. A `width` above 1 makes it a loop."""

    name: str
    width: int = 1
    after: tuple[str, ...] = ()
    steps: tuple["Step", ...] = ()

    def bodies(self, prefix: str = "") -> Iterator[str]:
        """The key under which each of its bodies reports, such as `region-0.work-1`."""
        for item in range(self.width):
            if not self.steps:
                yield f"{prefix}{self.name}-{item}"
            for step in self.steps:
                yield from step.bodies(f"{prefix}{self.name}-{item}.")


@dataclass(frozen=True)
class Shape:
    """A workflow, apart from its images, retries and engine."""

    name: str
    steps: tuple[Step, ...]
    # The user's cap on pods: Argo's `parallelism`, or a Flyte map's `concurrency`.
    cap: int | None = None
    slots_per_pod: int = 1
    has_exit_handler: bool = False
    # Argo only: every step runs one template, of the "workflow" itself or of a "library".
    shared_template: str = ""
    # Argo only: it is run by "reference" or by "cron", or is as "kubeflow" or "metaflow" compile.
    form: str = ""
    # The bodies of one run all wait for each other, as under torchrun or MPI.
    is_gang: bool = False
    # How many runs of it are launched together.
    copies: int = 1
    # A workflow that the body launches, and waits for.
    children: "Shape | None" = None

    def bodies(self) -> list[str]:
        """The key of each body that a run needs in order to succeed."""
        return [key for step in self.steps for key in step.bodies()]

    def tasks(self) -> list[str]:
        """The name of each step that runs pods, with the exit handler."""
        names = [step_of(key) for key in self.bodies()] + [NOTIFY] * self.has_exit_handler
        return list(dict.fromkeys(names))


def step_of(key: str) -> str:
    """The name of the step in a body's key."""
    return key.rpartition(".")[2].rpartition("-")[0]


@dataclass
class Extras:
    """What a fault needs a workflow to have. All but the last two are about the step `work`."""

    # The script of each init container, by its name.
    init_scripts: dict[str, str] = field(default_factory=dict)
    # Argo only: the image of a sidecar, and the URL of an input artifact.
    sidecar: str = ""
    artifact: str = ""
    # Argo only: a line that it logs, and that `FallbackToLogsOnError` puts in the pod's status.
    last_words: str = ""
    # Argo only: without one, the controller asks the registry for the image's entrypoint.
    has_command: bool = True
    # Its memory request and limit, and the shell commands that come before and after its body.
    memory: str = ""
    before: str = ":"
    after: str = ":"
    # The one node that it may run on.
    node: str = ""
    # Whether its tasks ask for spot nodes, which on Flyte makes them `interruptible`.
    on_spot: bool = False
    tolerations: list[dict[str, str]] = field(default_factory=list)

    @property
    def selector(self) -> dict[str, str]:
        return {"kubernetes.io/hostname": self.node} if self.node else {}


@dataclass
class Workflow:
    """A shape with all that an engine needs to run it."""

    shape: Shape
    # Where its bodies report, with the run's label.
    url: str
    # The user's own retries.
    retries: int
    # The image of each step.
    images: Mapping[str, str]
    extras: Extras = field(default_factory=Extras)


SINGLE = Shape("single", (Step(WORK),))
MAP = Shape("map", (Step(WORK, 3),), cap=2)
WIDE_MAP = Shape("wide-map", (Step(WORK, 6),), cap=6)
NESTED = Shape(
    "nested",
    (Step("region", 2, steps=(Step(WORK, 2), Step("index"))), Step("report")),
    cap=2,
)
DAG = Shape("dag", (Step(WORK, 2), Step("audit"), Step("merge", after=(WORK, "audit"))), cap=2)
# The chain is listed last, and Argo gives each free slot to the first step that asks.
BESIDE = Shape("loop-and-chain", (Step(WORK, 6), Step("x"), Step("y", after=("x",))), cap=2)
_CHAIN = (Step(WORK), Step("merge", after=(WORK,)))
CHAIN = Shape("chain", _CHAIN)
LIBRARY = Shape("library", _CHAIN, shared_template="library")
EXIT = Shape("exit", (Step(WORK),), has_exit_handler=True)
SHARED_EXIT = Shape("shared-exit", (Step(WORK),), has_exit_handler=True, shared_template="workflow")
REFERENCE = Shape("reference", _CHAIN, form="reference")
CRON = Shape("cron", _CHAIN, form="cron")
KUBEFLOW = Shape("kubeflow", (Step(WORK),), has_exit_handler=True, form="kubeflow")
METAFLOW = Shape("metaflow", (Step(WORK, 2), Step("merge", after=(WORK,))), form="metaflow")
MAP_OF_12 = Shape("map-of-12", (Step(WORK, 12),))
MAP_OF_20 = Shape("map-of-20", (Step(WORK, 20),), cap=20)
MAP_OF_40 = Shape("map-of-40", (Step(WORK, 40),), cap=40)
MAP_AND_CHAIN = Shape("map-of-20-and-chain", (Step(WORK, 20), *BESIDE.steps[1:]), cap=4)
# On Flyte 2, a group or a loop is a task whose pod waits for its children.
FOUR_PARENTS = Shape("four-parents", (Step("region", 4, steps=(Step(WORK, 2),)),))
FOUR_RUNS = Shape("four-runs", (Step(WORK, 2),), copies=4)
THREE_MAPS = Shape("three-maps", (Step(WORK, 12),), copies=3)
GANGS = Shape("gangs", (Step(WORK, 4),), is_gang=True, copies=2)
PARENT = Shape("parent", (Step(WORK),), children=Shape("children", (Step("child", 2),)))
