"""What holds for the limits of any workflow, tried on seeded random ones."""

import random
import re

import pytest

from bide.capacity.parallelism import account
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.graph import PodGraphs
from bide_argo.workflows.manifest import Manifest, is_composite
from tests.argo.helpers import call, dag, hardened, pod, steps, workflow

LOOPS = [{}, {}, {"withParam": "{{workflow.parameters.list}}"}, {"withSequence": {"count": 3}}]


def invented(seed):
    choose = random.Random(seed).choice
    templates = [pod("work")]
    for depth in range(choose([1, 2, 3])):
        tasks = [
            call(name, choose([templates[0]["name"], "work"]), **choose(LOOPS))
            for name in "abcd"[: choose([1, 2, 3, 4])]
        ]
        limit = choose([{}, {}, {"parallelism": choose([1, 2, 5])}])
        if choose([True, False]):
            templates.insert(0, steps(f"t{depth}", tasks[:2], *tasks[2:], **limit))
        else:
            for task in tasks[1:]:
                task |= choose([{}, {}, {"depends": "a"}])
            templates.insert(0, dag(f"t{depth}", *tasks, **limit))
    return workflow(*templates, **choose([{}, *({"parallelism": n} for n in (2, 3, 8, 40))]))


def demand(data):
    """The most pods that the templates' own limits allow."""
    manifest = Manifest(data)
    graph = PodGraphs(Catalog([manifest], {})).of(manifest, manifest.templates[0])
    return account(graph).ceiling


@pytest.mark.parametrize("ceiling", [None, 3, 10])
def test_the_ceiling_is_bounded_printed_and_can_be_taken_back(ceiling):
    for seed in range(80):
        manifest = invented(seed)
        result, notes = hardened(manifest, ceiling=ceiling)
        was, now = (each["spec"].get("parallelism") for each in (manifest, result))
        if ceiling or was:
            assert now <= (ceiling or 2 * was), seed
        elif now:
            assert now <= 2 * demand(manifest), seed
        else:
            assert demand(result) == demand(manifest), seed
        assert set(re.findall(r"at most (\d+) pods", notes)) <= {str(now)}, seed
        assert now == was or f"at most {now} pods" in notes, seed

        before, after = (each["spec"]["templates"] for each in (manifest, result))
        assert [t["name"] for t in after[: len(before)]] == [t["name"] for t in before], seed
        assert not any("retryStrategy" in each for each in after if is_composite(each)), seed
        plain = hardened(manifest, retries_only=True)[0]
        assert hardened(result, retries_only=True)[0] == plain, seed
