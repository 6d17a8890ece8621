"""The rows. One that a later issue will mend is marked open, and none is ever dropped."""

import math
import random
from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

from benchmarks.survival.faults import (
    ApiDown,
    BadNode,
    BideDown,
    Bug,
    Cramped,
    Evicted,
    EvictedInInit,
    EvictedWithLogs,
    Fault,
    Hang,
    Hungry,
    LargerRival,
    LookUpThrottled,
    Meshed,
    MissingImage,
    MissingSidecar,
    MutatorDown,
    NoOnDemandNode,
    NoSpotNode,
    QuotaFull,
    QuotaPaused,
    QuotaTooSmall,
    Shared,
    SpotLost,
    Stopped,
    StoreDown,
    Suspended,
    Throttled,
)
from benchmarks.survival.row import ALL, ARGO, CONNECTOR, FLYTE, FLYTE2, Row
from benchmarks.survival.shapes import (
    BESIDE,
    CHAIN,
    CRON,
    DAG,
    EXIT,
    FOUR_PARENTS,
    FOUR_RUNS,
    GANGS,
    KUBEFLOW,
    LIBRARY,
    MAP,
    MAP_AND_CHAIN,
    MAP_OF_12,
    MAP_OF_20,
    MAP_OF_40,
    METAFLOW,
    NESTED,
    PARENT,
    REFERENCE,
    SHARED_EXIT,
    SINGLE,
    THREE_MAPS,
    WIDE_MAP,
    Shape,
)

SEED = 3
_PAIRS_FOR_EACH_ENGINE = 3
_KILLED, _FROZEN = BideDown(), BideDown(frozen=True)
# The promise is a minute on a quiet machine. Beside a dozen other rows, the engines lag.
_PROMPTLY = 120


def _row(engine: str, shape: Shape, *faults: Fault, **options: Any) -> Row:
    return Row(engine, shape, faults, **options)


def _on_both_engines(engine: str) -> Iterator[Row]:
    yield _row(engine, DAG)
    yield _row(engine, NESTED)
    yield _row(engine, MAP, Throttled(240))
    yield _row(
        engine, MAP, Throttled(math.inf), policy={"pull_grace": "1m"}, fails_with="pull-throttled"
    )
    yield _row(engine, SINGLE, MissingImage(), within=_PROMPTLY)
    yield _row(engine, MAP, MissingImage(), retries=2)
    yield _row(engine, SINGLE, QuotaFull(slots=1))
    yield _row(engine, WIDE_MAP, QuotaPaused())
    yield _row(engine, SINGLE, QuotaTooSmall(), within=_PROMPTLY)
    yield _row(engine, GANGS, QuotaFull(slots=4))
    yield _row(engine, PARENT, LargerRival())
    yield _row(engine, CHAIN, Evicted())
    yield _row(engine, EXIT, Bug(), retries=2)
    yield _row(engine, MAP, ApiDown())
    yield _row(engine, CHAIN, ApiDown(as_bodies_end=True))
    yield _row(engine, SINGLE, ApiDown(), MissingImage())
    yield _row(engine, MAP, QuotaFull(), _KILLED)
    yield _row(engine, SINGLE, MissingImage(), _FROZEN)


def _on_argo() -> Iterator[Row]:
    yield _row(ARGO, BESIDE, not_starved="y")
    yield _row(ARGO, BESIDE, not_starved="y", flags=("--ceiling=2",))
    yield _row(ARGO, WIDE_MAP, QuotaPaused(down_to=0.5))
    yield _row(ARGO, NESTED, Evicted(), flags=("--retries-only",))
    yield _row(ARGO, DAG, Evicted(2), retries=1)
    yield _row(ARGO, LIBRARY, Evicted())
    yield _row(ARGO, EXIT, Evicted())
    yield _row(ARGO, SINGLE, Bug())
    yield _row(ARGO, CHAIN, Bug(once=True), retries=1)
    yield _row(ARGO, DAG, Bug(), then="retry")
    yield _row(ARGO, CHAIN, Bug(), retries=1, then="retry")
    yield _row(ARGO, NESTED, Bug(), then="retry")
    yield _row(ARGO, DAG, Bug(), then="resubmit --memoized")
    yield _row(ARGO, DAG, Bug(step="merge"), then="retry")
    # Without the Mutator, Argo runs again a hardened step that comes before the last one.
    yield _row(ARGO, CHAIN, Bug(step="merge"), then="resubmit --memoized", serve=("--mutate",))
    yield _row(ARGO, DAG, Suspended())
    yield _row(ARGO, EXIT, Stopped("stop"))
    yield _row(ARGO, MAP, Throttled(math.inf), Stopped("stop"))
    yield _row(ARGO, SINGLE, MissingSidecar())
    yield _row(ARGO, SINGLE, EvictedInInit())
    yield _row(ARGO, SINGLE, EvictedWithLogs())
    yield _row(ARGO, SINGLE, StoreDown(120))
    # The user's own retries have no backoff, and would be spent within a minute.
    yield _row(ARGO, SINGLE, LookUpThrottled(240), retries=2)
    yield _row(ARGO, SINGLE, LookUpThrottled(60))
    yield _row(
        ARGO,
        SINGLE,
        Meshed(),
        Throttled(math.inf),
        policy={"pull_grace": "1m"},
        fails_with="pull-throttled",
    )
    yield _row(ARGO, SHARED_EXIT, Evicted())


def _on_flyte() -> Iterator[Row]:
    yield _row(FLYTE, MAP, Throttled(420), Evicted(2), retries=3)
    yield _row(FLYTE, SINGLE, Meshed(), Throttled(240))
    yield _row(FLYTE, CHAIN, Bug(once=True), retries=1)
    yield _row(FLYTE, CHAIN, Bug(), then="relaunch")
    yield _row(FLYTE, DAG, Bug(), then="recover")
    yield _row(FLYTE, MAP, Throttled(math.inf), Stopped("abort"))


def _with_nothing_edited() -> Iterator[Row]:
    unedited = partial(_row, unedited=True)
    for shape in (CHAIN, LIBRARY, REFERENCE, CRON, KUBEFLOW, METAFLOW):
        yield unedited(ARGO, shape, Evicted())
    yield unedited(ARGO, REFERENCE, Throttled(45), Evicted(), retries=1)
    yield unedited(ARGO, REFERENCE, Bug(step="merge"), then="resubmit --memoized")
    yield unedited(FLYTE, MAP, Throttled(900), first_attempt=True)
    slow = ("--actions-per-minute=1",)
    yield unedited(FLYTE, MAP_OF_40, Throttled(900), first_attempt=True, serve=slow)
    yield unedited(FLYTE, MAP, Throttled(240), Evicted(2), retries=2)
    yield unedited(FLYTE, MAP, MissingImage(), within=_PROMPTLY)
    for engine in (ARGO, FLYTE):
        yield unedited(engine, CHAIN, MutatorDown())
        yield unedited(engine, CHAIN, MutatorDown(frozen=True))


def _through_the_connector() -> Iterator[Row]:
    yield _row(CONNECTOR, DAG)
    yield _row(CONNECTOR, SINGLE, Throttled(240))
    yield _row(CONNECTOR, SINGLE, MissingImage(), retries=2, within=_PROMPTLY)
    yield _row(CONNECTOR, WIDE_MAP, QuotaPaused())
    yield _row(
        CONNECTOR,
        SINGLE,
        QuotaFull(seconds=math.inf),
        policy={"quota_wait": "45s"},
        fails_with="quota-full",
    )
    yield _row(CONNECTOR, GANGS, QuotaFull(slots=4))
    yield _row(CONNECTOR, SINGLE, Evicted(4))
    yield _row(CONNECTOR, SINGLE, Bug(), retries=1, keeps_logs=True)
    yield _row(CONNECTOR, CHAIN, Bug(), then="recover")
    yield _row(CONNECTOR, WIDE_MAP, QuotaFull(seconds=math.inf), Stopped("abort"))
    yield _row(CONNECTOR, MAP, Evicted(4), maps=True)
    yield _row(CONNECTOR, MAP_AND_CHAIN, Evicted(5), QuotaFull(slots=6), maps=True, not_starved="y")
    # These rows share one server, but for those of the outage. So only one of those may kill it.
    yield _row(CONNECTOR, CHAIN, ApiDown(), _KILLED)


def _with_remedies(engine: str) -> Iterator[Row]:
    """Only the Mutator changes an engine's own pods. Flyte charges an OOM or a rejection."""
    row, is_native = partial(_row, engine, unedited=engine != CONNECTOR), engine == FLYTE
    yield row(MAP_OF_20, BadNode(), retries=1 * is_native)
    yield row(SINGLE, Hungry(), policy={"max_memory": "1Gi"}, retries=2 * is_native)
    evicted = Hungry(("64Mi", "128Mi", "256Mi", "256Mi"))
    yield row(SINGLE, evicted, Evicted(), policy={"max_memory": "1Gi"}, retries=2 * is_native)
    # The user's own retries still run, at the largest size.
    sizes = ("64Mi", "128Mi", "128Mi") if engine != CONNECTOR else ("64Mi", *["128Mi"] * 3)
    capped = "at 64Mi and 128Mi, and bide cannot give it more, as max_memory is 128Mi"
    yield row(SINGLE, Hungry(sizes, says=capped), policy={"max_memory": "128Mi"}, retries=2)
    cramped = "at 64Mi, 128Mi and 150Mi, and bide cannot give it more, as quota"
    above_quota = Hungry(("64Mi", "128Mi", "150Mi"), quota="150Mi", says=cramped)
    yield row(SINGLE, above_quota, policy={"max_memory": "1Gi"}, retries=2 * is_native)
    # Flyte itself leaves spot after three losses, so its row asks for one.
    spot_losses = {ARGO: {"spot_losses": 3}, FLYTE: {"spot_losses": 1}}.get(engine, {})
    yield row(SINGLE, SpotLost(), policy=spot_losses)
    soon = {"spot_losses": 1, "spot_wait": "20s"}
    yield row(SINGLE, NoSpotNode(), policy=soon)
    yield row(SINGLE, NoOnDemandNode(), Evicted(), policy=soon)
    yield row(SINGLE, QuotaFull(slots=1, seconds=180), policy={"run_timeout": "60s"})
    yield row(SINGLE, Hang(), policy={"run_timeout": "60s"})
    yield row(SINGLE, Hang(2), policy={"run_timeout": "60s"}, retries=1)


def _on_flyte2() -> Iterator[Row]:
    row = partial(_row, FLYTE2, unedited=True)
    # These have a server of their own, and their tasks carry the policy.
    own = partial(_row, FLYTE2, serve=("--mutate",))
    yield row(DAG)
    for variant in ("", "pods", "minimum"):
        yield row(MAP_OF_12, Cramped(3, variant))
    yield row(FOUR_PARENTS, Cramped(4))
    yield row(FOUR_RUNS, Cramped(4))
    yield row(CHAIN, Cramped(1), fails_with="quota-deadlock", within=_PROMPTLY)
    yield row(SINGLE, QuotaTooSmall(), retries=2, within=_PROMPTLY)
    yield row(WIDE_MAP, QuotaPaused())
    soon = {"quota_wait": "45s"}
    yield own(SINGLE, QuotaFull(seconds=math.inf), policy=soon, fails_with="quota-full")
    yield row(SINGLE, MissingImage(), retries=2, within=_PROMPTLY)
    yield row(SINGLE, Throttled(360, 503))
    yield row(
        SINGLE, Throttled(math.inf), policy={"pull_grace": "200s"}, fails_with="pull-throttled"
    )
    yield row(SINGLE, Cramped(1), Evicted())
    yield row(CHAIN, Cramped(2), Evicted())
    yield row(SINGLE, Evicted(math.inf), policy={"resubmits": 1}, fails_with="used up resubmits=1")
    yield row(CHAIN, Cramped(2), Bug(once=True), retries=1)
    yield row(SINGLE, QuotaFull(seconds=math.inf), Stopped("abort"))
    yield own(MAP_OF_12, Cramped(3), BideDown(after_a_body=True))
    yield own(MAP, ApiDown())
    yield row(WIDE_MAP, BadNode(), retries=1)
    yield row(SINGLE, Hungry(), policy={"max_memory": "1Gi"}, retries=2)
    yield row(SINGLE, QuotaFull(slots=1, seconds=180), policy={"run_timeout": "60s"})
    yield row(SINGLE, Hang(), policy={"run_timeout": "60s"})
    yield row(SINGLE, Hang(2), policy={"run_timeout": "60s"}, retries=1)
    yield _row(ALL, THREE_MAPS, Shared(4), unedited=True)


def seeded_pairs(seed: int) -> Iterator[Row]:
    """Rows of two faults each, drawn at random from those that a run should outlast."""
    draw = random.Random(seed)
    for engine in (ARGO, FLYTE, CONNECTOR):
        faults = [Throttled(45), QuotaFull(), QuotaPaused(), Evicted(), Bug(once=True)]
        faults += [] if engine == CONNECTOR else [ApiDown(), _KILLED, _FROZEN]
        pairs = [pair for pair in combinations(faults, 2) if _can_outlast(engine, *pair)]
        for pair in draw.sample(pairs, _PAIRS_FOR_EACH_ENGINE):
            needs_retries = Bug(once=True) in pair
            retries = 2 if needs_retries else draw.choice((0, 2))
            yield Row(engine, draw.choice((MAP, DAG)), pair, retries)


def _can_outlast(engine: str, one: Fault, other: Fault) -> bool:
    """Two faults cannot both set the quota, or both stop the server.

    Flyte by itself fails a task under a paused quota, so that fault needs bide to be up.
    """
    kinds = [(QuotaFull, QuotaPaused), (BideDown,)]
    if engine == FLYTE:
        kinds.append((QuotaPaused, BideDown))
    return not any(isinstance(one, kind) and isinstance(other, kind) for kind in kinds)


def all_rows(seed: int = SEED) -> list[Row]:
    rows = [*_on_both_engines(ARGO), *_on_argo(), *_on_both_engines(FLYTE), *_on_flyte()]
    rows += [*_with_nothing_edited(), *_through_the_connector(), *seeded_pairs(seed)]
    rows += [row for engine in (ARGO, FLYTE, CONNECTOR) for row in _with_remedies(engine)]
    rows += _on_flyte2()
    by_name = {row.name: row for row in rows}  # a seeded pair may be one of the fixed rows
    order = [ARGO, FLYTE, CONNECTOR, FLYTE2, ALL]
    return sorted(by_name.values(), key=lambda row: order.index(row.engine))
