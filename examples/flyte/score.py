"""A guarded native task, in a map that leaves its sibling room to run.

    pyflyte run examples/flyte/score.py scoring
    pyflyte run --remote --image IMAGE examples/flyte/score.py scoring

Remotely it needs bide in the image. `bide serve` then applies the policy; no connector is needed.
"""

from datetime import timedelta
from functools import partial

from flytekit import task, workflow

from bide_flyte import guarded, map_task


@guarded(pull_grace=timedelta(minutes=45), fail_grace="1m")
@task(retries=2)
def score(shard: int, weight: float) -> float:
    return shard * weight


@task
def announce() -> None:
    print("scoring has begun")


@workflow
def scoring(weight: float = 0.5) -> list[float]:
    announce()
    # From Flyte 1.16.5 the map costs 1 without `isolate`.
    score_all = map_task(partial(score, weight=weight), concurrency=50, isolate=True)
    return score_all(shard=[1, 2]).with_overrides(timeout=timedelta(hours=1))


if __name__ == "__main__":
    print(scoring())
