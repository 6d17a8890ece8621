"""A map whose items hold a quarter of a quota of one CPU each."""

from flytekit import Resources, map_task, task, workflow


@task(requests=Resources(cpu="250m"))
def member(rank: int) -> None: ...


@workflow
def gang() -> None:
    map_task(member)(rank=[0, 1, 2, 3])
