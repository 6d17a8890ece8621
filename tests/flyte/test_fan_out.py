"""`map_task(connector=True)`: what is registered, what its pod makes, and a run on real Flyte."""

from functools import partial

import pytest

pytest.importorskip("flytekit")

from flytekit import FlyteContextManager, dynamic, task, workflow
from flytekit.configuration import ImageConfig, SerializationSettings
from flytekit.core.context_manager import ExecutionState
from flytekit.core.type_engine import TypeEngine
from flytekit.exceptions.user import FlyteValueException
from flytekit.tools.module_loader import load_object_from_module

from bide import BideError
from bide_flyte import Bide, map_task
from bide_flyte.tasks.fan_out import WIDEST
from tests.flyte.connecting import WORKFLOWS, Connector, documented_backend, records
from tests.flyte.serializing import IMAGE, templates
from tests.serving import PodLog, has_exited


@task(task_config=Bide(quota_wait="6h"), retries=2, cache=True, cache_version="1")
def add(x: int, y: int, scale: int = 1) -> int:
    return (x + y) * scale


@task
def native(x: int) -> int:
    return x


@workflow
def sums(xs: list[int], ys: list[int]) -> list[int]:
    return map_task(partial(add, scale=10), concurrency=2, connector=True)(x=xs, y=ys)


def expanded(**inputs):
    """What the map's own pod gives Flyte, once it has loaded its task as its command says."""
    [template] = templates(sums, "TaskSpec")
    [words] = [each["args"] for each in template.k8s_pod.pod_spec["containers"]]
    location, *arguments = list(words)[list(words).index("--") + 1 :]
    fan_out = load_object_from_module(location).load_task(arguments)
    context = FlyteContextManager.current_context()
    literals = TypeEngine.dict_to_literal_map(context, inputs, fan_out.python_interface.inputs)
    settings = SerializationSettings(ImageConfig.auto(img_name=IMAGE), "project", "domain", "1")
    state = context.new_execution_state().with_params(mode=ExecutionState.Mode.TASK_EXECUTION)
    in_pod = context.new_builder().with_execution_state(state).with_serialization_settings(settings)
    with FlyteContextManager.with_context(in_pod) as context:
        return fan_out.dispatch_execute(context, literals).to_flyte_idl()


def test_locally_it_is_a_plain_map():
    assert sums(xs=[1, 2, 3], ys=[4, 5, 6]) == [50, 70, 90]


def test_its_parent_has_one_launch_plan_node():
    [node] = templates(sums, "WorkflowSpec")[-1].nodes

    assert "add-fan-out-" in node.workflow_node.launchplan_ref.name


def test_each_item_is_a_bide_task_with_its_own_cache_and_retries_in_order():
    job = expanded(x=[1, 2, 3], y=[4, 5, 6], scale=10)

    [item] = job.tasks
    assert (item.type, item.metadata.discoverable) == ("bide", True)
    assert '"quota_wait":"6h"' in item.custom["policy"]
    inputs = [{b.var: b.binding.scalar.primitive.integer for b in n.inputs} for n in job.nodes]
    assert inputs == [{"x": x, "y": x + 3, "scale": 10} for x in (1, 2, 3)]
    assert [node.metadata.retries.retries for node in job.nodes] == [2, 2, 2]
    assert [list(node.upstream_node_ids) for node in job.nodes] == [[], [], ["item0"]]
    gathered = job.outputs[0].binding.collection.bindings
    assert [each.promise.node_id for each in gathered] == [node.id for node in job.nodes]


def test_no_items_give_an_empty_list():
    result = expanded(x=[], y=[], scale=1).literals["o0"]

    assert result.HasField("collection") and not result.collection.literals


@pytest.mark.parametrize(
    ("xs", "ys", "words"),
    [
        ([1], [1, 2], "of one length"),
        ([0] * (WIDEST + 1), [0] * (WIDEST + 1), "1,000 items at most"),
    ],
    ids=["uneven", "too wide"],
)
def test_lists_that_it_cannot_take_are_named(xs, ys, words):
    with pytest.raises(FlyteValueException, match=words):
        expanded(x=xs, y=ys, scale=1)


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        (native, {}, "needs a task with task_config=Bide"),
        (add, {"min_success_ratio": 0.5}, "leave out min_success_ratio"),
        (add, {"environment": {"A": "b"}}, "give environment to the task"),
    ],
)
def test_what_it_cannot_do_is_refused_at_once(target, options, words):
    with pytest.raises(TypeError, match=words):
        map_task(target, connector=True, **options)


def test_overrides_that_would_miss_the_items_are_refused():
    @workflow
    def overridden(xs: list[int]):
        map_task(add, connector=True)(x=xs, y=xs, scale=xs).with_overrides(retries=5)

    with pytest.raises(BideError, match="cannot reach a map's items"):
        overridden.compile()


def test_inside_a_dynamic_task_it_says_where_to_call_it():
    @dynamic
    def inner(xs: list[int]) -> list[int]:
        return map_task(add, connector=True)(x=xs, y=xs, scale=xs)

    with pytest.raises(Exception, match="Call the map from the @workflow"):
        inner(xs=[1])


@pytest.fixture
def connected(lab, flyte):
    """A namespace with a connector, a counter of bodies, and a way to run a map there."""
    namespace, counter = flyte.namespace(), lab.counter()

    def run(name, rows):
        env = {"COUNTER": counter.url}
        started = flyte.run(
            WORKFLOWS / "fanned.py", name, {"rows": rows}, namespace=namespace, env=env
        )
        assert started.wait(600) == "SUCCEEDED", started.error()
        return started.outputs()["o0"]

    with flyte.configured(documented_backend()), Connector(lab, namespace):
        yield namespace, counter, run


def test_on_flyte_items_are_retried_and_cached_one_by_one_and_keep_their_order(lab, connected):
    namespace, counter, run = connected

    with PodLog(lab.api, namespace) as log:
        assert run("scaled", [[3, 1], [2], [1]]) == [40, 20, 10]
        assert counter.counts == {"3": 1, "2": 2, "1": 1}
        assert log.most_live(lambda pod: "all", is_done=has_exited) == 2
        assert len(records(lab.api, namespace)) == len(log.pods()) == 5
    assert run("scaled", [[1], [5], [3, 1]]) == [10, 50, 40]

    assert counter.counts == {"3": 1, "2": 2, "1": 1, "5": 1}


def test_flyte_takes_the_widest_map(connected):
    """Its items are in the cache, as so many pods would take the lab half an hour."""
    _, counter, run = connected
    run("at_once", [[7], [8]])

    assert run("at_once", [[7], [8]] * (WIDEST // 2)) == [700, 800] * (WIDEST // 2)
    assert counter.counts == {"7": 1, "8": 1}
