"""A task that waits out throttled pulls, full quotas and lost nodes, and spends no retry on them.

    pyflyte run examples/flyte/train.py training --shards 3
    pyflyte run --remote --image IMAGE examples/flyte/train.py training --shards 3

Remotely it needs bide in the image, and the connector: see docs/flyte.md.
"""

from flytekit import Resources, dynamic, task, workflow

from bide_flyte import Bide


@task(task_config=Bide(pull_grace="30m", quota_wait="6h"), requests=Resources(cpu="100m"))
def train(shard: int) -> float:
    return 1 / (1 + shard)


@task(task_config=Bide())
def best(losses: list[float]) -> float:
    return min(losses)


@dynamic(task_config=Bide())
def train_all(shards: int) -> list[float]:
    return [train(shard=shard) for shard in range(shards)]


@workflow
def training(shards: int = 2) -> float:
    return best(losses=train_all(shards=shards))


if __name__ == "__main__":
    print(training())
