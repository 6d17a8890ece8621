"""Tasks whose pods Flyte builds in different ways, all started at once."""

import flytekit
from flytekit import PodTemplate, Resources, task, workflow
from kubernetes.client import (
    V1Container,
    V1EnvFromSource,
    V1PodSpec,
    V1ResourceRequirements,
    V1SecretEnvSource,
)

SIDECARS = PodTemplate(
    labels={"from": "template"},
    pod_spec=V1PodSpec(
        service_account_name="runner",
        init_containers=[V1Container(name="prepare", image="busybox")],
        containers=[
            V1Container(
                name="proxy",
                image="busybox",
                resources=V1ResourceRequirements(requests={"cpu": "30m"}, limits={"cpu": "60m"}),
                env_from=[V1EnvFromSource(secret_ref=V1SecretEnvSource(name="token"))],
            )
        ],
    ),
)


@task
def plain() -> None: ...


@task(requests=Resources(cpu="250m", ephemeral_storage="1Gi"), limits=Resources(mem="700Mi"))
def partial() -> None: ...


@task(requests=Resources(gpu="1"), limits=Resources(gpu="1"), labels={"team": "vision"})
def gpu() -> None: ...


@task(requests=Resources(cpu="200m"), limits=Resources(cpu="400m"))
def overridden() -> None: ...


@task(pod_template=SIDECARS, requests=Resources(mem="300Mi"))
def with_sidecars() -> None: ...


@task(pod_template_name="house")
def on_a_base() -> None: ...


@task(requests=Resources(cpu="150m"))
def item(number: int) -> None: ...


@workflow
def everything() -> None:
    plain()
    partial()
    gpu()
    overridden().with_overrides(requests=Resources(cpu="900m", mem="2Gi"))
    with_sidecars()
    on_a_base()
    flytekit.map_task(item, concurrency=1)(number=[1])
