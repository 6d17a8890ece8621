"""`Bide` and `@guarded`, as flytekit sees them."""

import asyncio
import subprocess
import sys
from dataclasses import dataclass
from datetime import timedelta

import cloudpickle
import flytekit
import pytest
from flytekit import ContainerTask, PythonFunctionTask, Resources, dynamic, task, workflow
from flytekit.core import legacy_map_task
from flytekit.core.task import TaskPlugins
from google.protobuf.json_format import MessageToDict

import bide_flyte
from bide import BideError, Policy, PolicyError
from bide_flyte import Bide, guarded
from tests.flyte.serializing import IMAGE, registered, template, templates


@task(task_config=Bide(pull_grace="45m", resubmits=3), requests=Resources(cpu="2"), retries=4)
def double(number: int) -> int:
    return 2 * number


@task(task_config=Bide())
async def double_later(number: int) -> int:
    await asyncio.sleep(0)
    return 2 * number


def annotated_policy(entity):
    return Policy.from_json(template(entity).metadata.metadata.annotations["bide/policy"])


def test_locally_a_task_is_plain_python():
    @dynamic(task_config=Bide())
    def twice(number: int) -> int:
        return double(number=double(number=number))

    @workflow
    def flow(number: int) -> int:
        return twice(number=number)

    assert (double(3), flow(3), asyncio.run(double_later(3))) == (6, 12, 6)


def test_locally_an_exception_is_the_users_own():
    @task(task_config=Bide())
    def broken() -> None:
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        broken()


@pytest.mark.parametrize("fast", [False, True])
def test_a_task_is_registered_as_a_pod_with_its_policy(fast):
    found = template(double, fast=fast)
    [main] = MessageToDict(found.k8s_pod.pod_spec)["containers"]

    assert (found.type, found.task_type_version, found.metadata.retries.retries) == ("bide", 0, 4)
    assert dict(found.custom) == {"policy": '{"version":1,"pull_grace":"45m","resubmits":3}'}
    assert found.config == {"primary_container_name": main["name"]}
    assert (main["image"], main["resources"]["requests"]) == (IMAGE, {"cpu": "2"})
    assert main["args"][0] == ("pyflyte-fast-execute" if fast else "pyflyte-execute")
    assert main["args"][main["args"].index("--resolver") + 1] == "bide_flyte.in_pod.resolver"


def test_a_deck_with_no_outputs_has_one_that_only_flyte_sees():
    @task(task_config=Bide(), enable_deck=True)
    def report(number: int) -> None: ...

    assert list(template(report).interface.outputs.variables) == ["deck"]
    assert not template(bide_flyte.map_task(report)).interface.outputs.variables
    assert report(number=1) is None


def test_an_override_changes_the_policy():
    @task(task_config=Bide(pull_grace="1m"))
    def step() -> None: ...

    @workflow
    def flow() -> None:
        step().with_overrides(task_config=Bide(pull_grace="2m"))

    assert '"pull_grace":"2m"' in templates(flow, "TaskSpec")[0].custom["policy"]


def test_a_task_can_be_pickled_as_a_notebook_does():
    @task(task_config=Bide(quota_wait="2h"))
    def step() -> int:
        return 5

    copy = cloudpickle.loads(cloudpickle.dumps(step))

    assert (copy(), copy.task_config) == (5, Bide(quota_wait=timedelta(hours=2)))


@pytest.mark.parametrize("make", [Bide, guarded])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pull_grace": "soon"}, "pull_grace: 'soon' is not a duration"),
        ({"quota_wait": 30}, "quota_wait: '30' is not a duration"),
        ({"node_wait": timedelta(seconds=-1)}, "node_wait: .* is negative"),
        ({"resubmits": -1}, "resubmits: -1 is not a whole number"),
        ({"pul_grace": "1m"}, "unknown option 'pul_grace'; did you mean pull_grace"),
    ],
)
def test_a_wrong_option_fails_at_once_and_is_named(make, options, words):
    with pytest.raises(PolicyError, match=words):
        make(**options)


@pytest.mark.parametrize("make", [Bide, guarded])
def test_an_option_with_no_name_is_refused(make):
    with pytest.raises(PolicyError, match="name each option"):
        make("30m")


def test_keywords_override_a_shared_policy():
    shared = Policy(pull_grace="1h", resubmits=1)

    assert Bide(shared, resubmits=2).policy == Policy(pull_grace=timedelta(hours=1), resubmits=2)


@pytest.mark.parametrize("mapper", [flytekit.map_task, legacy_map_task.map_task])
@pytest.mark.parametrize("fast", [False, True])
def test_flytekits_maps_fail_at_registration_and_say_what_to_write(mapper, fast):
    @workflow
    def flow() -> list[int]:
        return mapper(double)(number=[1])

    with pytest.raises(BideError, match="Write `from bide_flyte import map_task`"):
        registered(flow, fast=fast)


def test_guarded_changes_nothing_but_one_annotation():
    @dataclass
    class Other:
        workers: int

    class OtherTask(PythonFunctionTask):
        def __init__(self, task_config, task_function, **kwargs):
            super().__init__(task_config, task_function, task_type="other", **kwargs)

    TaskPlugins.register_pythontask_plugin(Other, OtherTask)
    shared = {"owner": "maps"}

    @task(task_config=Other(4), annotations=shared, retries=2)
    def step() -> int:
        return 1

    before = template(step)
    assert guarded(pull_grace=timedelta(minutes=9))(step) is step
    after = template(step)

    assert annotated_policy(step) == Policy(pull_grace="9m")
    del after.metadata.metadata.annotations["bide/policy"]
    assert after == before
    assert (step.task_config, step(), shared) == (Other(4), 1, {"owner": "maps"})


def test_guarded_stacks_needs_no_brackets_and_takes_any_task():
    @guarded(resubmits=1)
    @guarded(resubmits=5, pull_grace="1h")
    @guarded
    @task
    def step() -> None: ...

    raw = guarded(fail_grace="1m")(ContainerTask("raw", IMAGE, ["true"]))

    assert annotated_policy(step) == Policy(resubmits=1, pull_grace="1h")
    assert annotated_policy(raw) == Policy(fail_grace="1m")


def test_guarded_refuses_what_it_could_not_protect():
    def function() -> None: ...

    with pytest.raises(TypeError, match="put it above @task"):
        guarded()(function)
    with pytest.raises(TypeError, match="takes a Flyte task"):
        guarded(workflow(function))
    with pytest.raises(TypeError, match="guard the task at its source"):
        guarded(flytekit.reference_task("project", "domain", "name", "1")(function))


def newly_loaded(before, statement):
    code = f"import sys\n{before}\nold = set(sys.modules)\n{statement}\n"
    code += "print(*set(sys.modules) - old)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return set(done.stdout.split())


def test_a_tasks_pod_loads_no_client_and_no_server():
    loaded = newly_loaded(
        "import flytekit",
        "from bide_flyte import *; import bide_flyte.in_pod, textwrap as module\n"
        "def body() -> None: ...\n"
        "module.body = body; body.__module__ = 'textwrap'\n"
        "map_task(flytekit.task(task_config=Bide())(body))",
    )

    assert "bide_flyte.tasks.map" in loaded
    heavy = (
        "kubernetes",
        "aiohttp",
        "grpc",
        "bide.kube",
        "bide.run",
        "bide.control",
        "bide_flyte.connector_service",
    )
    assert not [name for name in loaded if name.startswith(heavy)]


def test_neither_the_plugin_nor_the_connector_loads_flytekit():
    assert not {"flytekit", "grpc"} & newly_loaded("", "import bide_flyte.plugin")
    assert "flytekit" not in newly_loaded("", "import bide_flyte.connector_service.server")
    assert {"Bide", "guarded", "map_task"} <= set(dir(bide_flyte))
