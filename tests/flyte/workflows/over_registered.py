"""Ways to run a launch plan for each item of a list."""

import flytekit
from flytekit import LaunchPlan, dynamic, task, workflow


@task
def doubled(number: int) -> int:
    return 2 * number


@workflow
def single(number: int) -> int:
    return doubled(number=number)


PLAN = LaunchPlan.get_or_create(single, "single_plan")


@workflow
def mapped() -> list[int]:
    return flytekit.map_task(PLAN)(number=[1, 2])


@dynamic(node_dependency_hints=[PLAN])
def each(numbers: list[int]) -> list[int]:
    return [PLAN(number=number) for number in numbers]


@workflow
def looped() -> list[int]:
    return each(numbers=[3])
