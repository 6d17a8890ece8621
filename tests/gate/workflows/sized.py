"""Tasks that ask for all of a quota of one CPU, and for more."""

from flytekit import Resources, task


@task(requests=Resources(cpu="1"), retries=2)
def equal() -> None: ...


@task(requests=Resources(cpu="2"), retries=2)
def huge() -> None: ...
