"""A map that waits its turn for quota, on Flyte 2. `python score.py` runs it locally.

On a cluster, set IMAGE to one that has bide's extra `flyte2`, and use `flyte run score.py main`.
"""

import os

import flyte

from bide_flyte2 import Bide

IMAGE = os.environ.get("IMAGE", "auto")

scoring = flyte.TaskEnvironment(
    "scoring",
    image=IMAGE,
    resources=flyte.Resources(cpu="100m", memory="500Mi"),
    plugin_config=Bide(quota_wait="6h", run_timeout="30m"),
)
# The parent imports this file again, so it is told the image too.
driving = flyte.TaskEnvironment(
    "driving", image=IMAGE, env_vars={"IMAGE": IMAGE}, depends_on=[scoring]
)


@scoring.task
def score(shard: int) -> int:
    return shard * shard


@driving.task
def main(shards: int = 12) -> str:
    scores = list(flyte.map(score, range(shards), return_exceptions=False))
    return f"{len(scores)} shards, {sum(scores)} in all"


if __name__ == "__main__":
    flyte.init()
    print(*flyte.run(main).outputs())
