"""bide for Flyte 2. Its tasks are protected with no edit, and `Bide` is for tuning.

`plugin.py` answers the hooks with these files, and none of them needs Flyte's SDK:

- `pods.py` recognises Flyte 2's pods, and says who queues with whom and how they are held.
- `actions.py` reads a TaskAction, which is the object of one call of a task.
- `backend.py` knows when Flyte 2 gives up on a pod, and how to end or replace one.
- `mutation.py` is its part in the Mutator, and `why.py` its part in `bide why`.

`task.py` has `Bide`. Every `bide` command imports this package, and the SDK takes a second to load,
so that file is loaded when the name is first asked for.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bide_flyte2.task import Bide

__all__ = ["Bide"]


def __getattr__(name: str) -> Any:
    if name != "Bide":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not find_spec("flyte"):
        raise ModuleNotFoundError("bide_flyte2.Bide needs bide's extra `flyte2`", name="flyte")
    from bide_flyte2.task import Bide

    return Bide
