"""bide for Flyte: a task config, a decorator for native tasks, and a map that costs 1.

Every `bide` command imports this package, and flytekit takes seconds to load. So each name is
loaded when it is first asked for.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bide_flyte.tasks.guard import guarded
    from bide_flyte.tasks.map import map_task
    from bide_flyte.tasks.task import Bide

__all__ = ["Bide", "guarded", "map_task"]

_HOMES = {"Bide": "tasks.task", "guarded": "tasks.guard", "map_task": "tasks.map"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
