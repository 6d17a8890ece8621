"""bide for Flyte: a task config, a decorator for native tasks, and a map that costs 1.

The thin layer that translates between Flyte and bide's core is `plugin.py`, which answers the hooks
with these files:

- `pods.py` and `claimant.py` recognise Flyte's pods, and say who queues with whom.
- `runs.py` reads what an execution says of its pods.
- `retries.py` knows when Flyte gives up, and `endings.py` how to make it fail or retry a task.
- `pulls.py` has the Mutator move a pod's pull to where Flyte does not give up on it.
- `config.py` reads Flyte's configuration, and `backend.py` takes propeller's limits from it.
- `deploy.py` adds Flyte's flags and roles to `bide manifests`.

Each larger job has a folder:

- `tasks` has what a user writes: `Bide`, `guarded` and `map_task`.
- `connector_service` runs the pods of `Bide` tasks for Flyte, on the core's Runner.
- `check` and `why` are Flyte's parts in the commands of those names.

Two modules are named from outside, and cannot move: `in_pod.py` runs inside a `Bide` task's pod,
and `connector.py` hosts the connector in flytekit's server. `contract.py` is what they share.

Every `bide` command imports this package, and flytekit takes seconds to load. So each name is
loaded when it is first asked for.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bide_flyte.tasks.guard import guarded
    from bide_flyte.tasks.map import map_task
    from bide_flyte.tasks.task import Bide

__all__ = ["Bide", "guarded", "map_task"]

NEEDS = "bide's extra `flyte` installed, on Python 3.11 or 3.12: flytekit runs on no later one"

_HOMES = {"Bide": "tasks.task", "guarded": "tasks.guard", "map_task": "tasks.map"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not find_spec("flytekit"):
        raise ModuleNotFoundError(f"bide_flyte.{name} needs {NEEDS}", name="flytekit")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
