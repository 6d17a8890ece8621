"""Workflows with nothing of bide in them. IMAGE names the image of those that take one."""

import os

from flytekit import (
    Annotations,
    LaunchPlan,
    PodTemplate,
    Resources,
    Secret,
    map_task,
    task,
    workflow,
)
from kubernetes import client

IMAGE = os.environ.get("IMAGE")
SAME = Resources(cpu="500m", mem="500Mi")
RESTRICTED = client.V1SecurityContext(
    allow_privilege_escalation=False,
    capabilities=client.V1Capabilities(drop=["ALL"]),
    run_as_non_root=True,
    run_as_user=1000,
    seccomp_profile=client.V1SeccompProfile(type="RuntimeDefault"),
)
LATE = client.V1EnvFromSource(secret_ref=client.V1SecretEnvSource(name="late"))
PRIMARY = client.V1Container(
    name="primary", security_context=RESTRICTED, working_dir="/tmp", env_from=[LATE]
)


@task(
    requests=SAME,
    limits=SAME,
    environment={"HOME": "/tmp"},
    pod_template=PodTemplate(pod_spec=client.V1PodSpec(containers=[PRIMARY])),
    secret_requests=[Secret("early", "WORD", mount_requirement=Secret.MountType.ENV_VAR)],
)
def read_secret() -> str:
    return f"{os.environ['_FSEC_EARLY_WORD']} {os.environ['WORD']}"


@workflow
def secret() -> str:
    return read_secret()


@task(container_image=IMAGE)
def double(x: int) -> int:
    return 2 * x


@workflow
def single() -> int:
    return double(x=1)


@workflow
def mapped() -> list[int]:
    return map_task(double)(x=[1, 2])


impatient = LaunchPlan.get_or_create(
    mapped, "impatient", annotations=Annotations({"bide/policy": '{"pull_grace": "20s"}'})
)


@workflow
def launched() -> list[int]:
    return impatient()
