"""How soon a Flyte 2 task that waits gets its real pod, once the quota has room for it.

It needs the lab, and Flyte 2 as the tests do. The peer is the backend alone, from the delete of a
pod to its create of the next.
"""

import statistics
import sys
import time
from collections.abc import Callable

from tests.flyte2.helpers import is_stand_in
from tests.flyte2.test_on_flyte2 import PLAIN
from tests.lab.api import Json
from tests.lab.cluster import Lab
from tests.lab.flyte2 import Backend, Flyte2
from tests.mutator.helpers import mutating, protect
from tests.runner.helpers import Space

_ITEMS = 21
# By name: a quota with room for the parent and one child.
_QUOTAS = {"A stand-in": {"requests.cpu": "200m"}, "A quota on `pods`": {"pods": "2"}}


def _first_times(space: Space, holds: Callable[[Json], object]) -> list[float]:
    """When each real pod was first seen to be so."""
    seen: dict[str, float] = {}
    for at, _, pod in space.log.changes:
        if not is_stand_in(pod) and holds(pod):
            seen.setdefault(pod["metadata"]["uid"], at)
    return sorted(seen.values())


def _from_end_to_create(backend: Backend, space: Space) -> list[float]:
    assert backend.run(PLAIN, "squares", {"count": _ITEMS}).wait(600)["type"] == "Succeeded"
    ends = _first_times(space, lambda pod: pod["status"]["phase"] == "Succeeded")
    _parent, _first, *made = _first_times(space, lambda pod: True)
    assert len(made) == _ITEMS - 1
    return [create - end for end, create in zip(ends, made, strict=False)]


def _from_delete_to_create(backend: Backend, space: Space) -> list[float]:
    lab, spans = backend.lab, []
    run = backend.run(PLAIN, "square", {"number": 1}, env={"WORK": lab.missing_image()})
    for count in range(1, _ITEMS):
        time.sleep(1)
        deleted = time.time()
        lab.api.delete("pods", f"{run.name}-a0-0", space.name, grace=0)
        made = lab.wait_for(lambda n=count: _first_times(space, lambda pod: True)[n:])
        spans.append(made[0] - deleted)
    return spans


def main() -> None:
    if reason := Lab.missing() or Flyte2.missing():
        sys.exit(reason)
    with Lab() as lab, mutating(lab, "--gate"):
        flyte, rows = Flyte2(lab), []
        with flyte.backend() as backend, Space(lab.api, backend.namespace) as space:
            peer = statistics.median(_from_delete_to_create(backend, space))
        for title, hard in _QUOTAS.items():
            with flyte.backend() as backend, Space(lab.api, backend.namespace) as space:
                protect(lab.api, space.name)
                space.set_quota(hard)
                spans = _from_end_to_create(backend, space)
            median = statistics.median(spans)
            figures = f"{median:.2f} s | {max(spans):.2f} s | {peer:.2f} s | {median / peer:.1f}"
            rows.append(f"| {title} | {figures} |")
    print("| Held by | Median | Longest | The peer's median | Ratio |", *rows, sep="\n")


if __name__ == "__main__":
    main()
