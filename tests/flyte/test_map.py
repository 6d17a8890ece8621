"""`map_task`, as flytekit registers it and runs it locally."""

import re
import warnings
from datetime import timedelta
from functools import partial

import flytekit
import pytest
from flytekit import (
    Cache,
    LaunchPlan,
    PodTemplate,
    Resources,
    TaskMetadata,
    conditional,
    dynamic,
    task,
    workflow,
)
from flytekit.core.node_creation import create_node
from flytekit.extras.accelerators import T4

from bide import BideError, Policy
from bide.capacity.parallelism import Graph, account
from bide.verdicts.policy import OPTIONS
from bide_flyte import Bide, guarded, map_task
from bide_flyte.tasks.cost import array_node
from tests.flyte.serializing import registered, template, templates

pytestmark = pytest.mark.filterwarnings("ignore:the items of map_task")

SETTINGS = {"retries": 2, "cache": Cache(version="1"), "annotations": {"owner": "maps"}}
POLICY = Policy(pull_grace="45m")


@task(task_config=Bide(POLICY), **SETTINGS)
def connected(number: int, by: int = 1) -> int:
    return by * 12 // number


@guarded(POLICY)
@task(**SETTINGS)
def native(number: int, by: int = 1) -> int:
    return by * 12 // number


@task(task_config=Bide(POLICY), pod_template=PodTemplate(labels={"team": "maps"}))
def templated(number: int) -> None: ...


either = pytest.mark.parametrize("item", [connected, native], ids=["bide", "guarded"])
isolated_or_not = pytest.mark.parametrize("isolate", [False, True])


def flow_of(array, **overrides):
    @workflow
    def flow(numbers: list[int]) -> None:
        array(number=numbers).with_overrides(**overrides)

    return flow


def node_of(flow):
    [node] = [n for each in templates(flow, "WorkflowSpec") for n in each.nodes if is_map(n)]
    return node


def is_map(node):
    return node.HasField("array_node")


def policy_on(found):
    return Policy.from_json(found.metadata.metadata.annotations["bide/policy"])


@either
@isolated_or_not
def test_locally_it_maps_with_partials_and_a_ratio(item, isolate):
    @workflow
    def flow(by: int) -> list[int | None]:
        array = map_task(partial(item, by=by), min_success_ratio=0.5, isolate=isolate)
        return array(number=[1, 0, 4])

    assert flow(by=2) == [24, None, 6]
    assert map_task(partial(item, by=1), isolate=isolate)(number=[3]) == [4]


@pytest.mark.parametrize("fast", [False, True])
def test_it_registers_what_flytekits_does_for_a_native_task(fast):
    options = {"concurrency": 7, "min_success_ratio": 0.5, "run_all_sub_nodes": True}
    ours, theirs = (
        registered(flow_of(mapper(partial(native, by=2), **options), retries=5), fast=fast)
        for mapper in (map_task, flytekit.map_task)
    )

    assert ours == theirs


def test_the_items_of_a_bide_task_are_those_of_a_guarded_one():
    ours, expected = (template(map_task(partial(item, by=2))) for item in (connected, native))

    assert str(ours).replace("connected", "native") == str(expected)
    assert (ours.type, policy_on(ours)) == ("python-task", POLICY)
    assert template(connected).type == "bide", "the task itself is as it was"
    assert "pyflyte-map-execute" not in str(template(connected))


@pytest.mark.parametrize("fast", [False, True])
def test_the_items_keep_a_pod_template(fast):
    found = template(map_task(templated), fast=fast)

    assert (found.type, policy_on(found)) == ("python-task", POLICY)
    assert found.k8s_pod.metadata.labels == {"team": "maps"}
    assert "pyflyte-map-execute" in str(found.k8s_pod)
    assert ("pyflyte-fast-execute" in str(found.k8s_pod)) == fast


@either
@isolated_or_not
def test_the_policy_survives_new_metadata(item, isolate):
    array = map_task(partial(item, by=2), metadata=TaskMetadata(retries=9), isolate=isolate)
    [found] = templates(flow_of(array), "TaskSpec")

    assert (found.metadata.retries.retries, policy_on(found)) == (9, POLICY)


def test_a_guarded_map_overrides_its_tasks_policy():
    found = template(guarded(resubmits=1, pull_grace="1m")(map_task(templated)))

    assert policy_on(found) == Policy(resubmits=1, pull_grace="1m")


def test_an_unguarded_task_gets_no_annotation():
    @task
    def plain(number: int) -> None: ...

    assert not template(map_task(plain)).metadata.metadata.annotations


@pytest.mark.parametrize(("given", "sent"), [(None, 32_768), (0, 32_768), (1, 1), (50, 50)])
def test_it_costs_one_by_the_cores_accounts(given, sent):
    array = node_of(flow_of(map_task(templated, given))).array_node

    assert array.parallelism == sent
    assert account(Graph([array_node("map", array.parallelism)]), 25).costs == {"map": 1}


def test_min_successes_reaches_flyte():
    assert node_of(flow_of(map_task(templated, min_successes=3))).array_node.min_successes == 3


@pytest.mark.parametrize(
    "options", [{"concurrency": -1}, {"concurrency": "5"}, {"min_successes": 0.5}, {"isolate": 1}]
)
def test_a_wrong_argument_is_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))}: "):
        map_task(templated, **options)


def test_a_misspelt_argument_is_not_ignored():
    with pytest.raises(TypeError, match=r"isolated.*did you mean isolate"):
        map_task(templated, isolated=True)


@either
@pytest.mark.parametrize(
    "overrides",
    [
        {"requests": Resources(cpu="3"), "limits": Resources(cpu="4")},
        {"resources": Resources(gpu="1"), "accelerator": T4, "shared_memory": "1Gi"},
        {"retries": 7, "timeout": timedelta(minutes=5), "interruptible": True},
        {"cache": Cache(version="2", serialize=True)},
        {"container_image": "registry.example.com/other:2"},
        {"pod_template": PodTemplate(labels={"team": "other"})},
    ],
    ids=lambda overrides: next(iter(overrides)),
)
def test_isolated_it_forwards_every_override(item, overrides):
    def flow(isolate, **more):
        return flow_of(map_task(partial(item, by=2), isolate=isolate), **more)

    inner, expected = (node_of(flow(isolate, **overrides)).array_node for isolate in (True, False))
    del inner.node.inputs[:], expected.node.inputs[:]

    assert inner == expected
    assert inner != node_of(flow(True)).array_node
    with_them, without = (
        templates(f, "WorkflowSpec")[0] for f in (flow(True, **overrides), flow(True))
    )
    assert with_them.id.name != without.id.name


def test_isolated_it_is_one_launch_plan_for_each_call():
    array = map_task(partial(connected, by=2), isolate=True)

    @workflow(interruptible=True)
    def flow(numbers: list[int]) -> list[int]:
        first = array(number=numbers).with_overrides(node_name="first", retries=8)
        second = create_node(array, number=first)
        twelve = native(number=1)
        return conditional("c").if_(twelve > 3).then(array(second.o0)).else_().fail("no")

    *inner, outer = templates(flow, "WorkflowSpec")
    plans = [each for each in registered(flow) if type(each).__name__ == "LaunchPlan"]

    assert [node.id for node in outer.nodes[:2]] == ["first", "n1"]
    assert outer.nodes[1].upstream_node_ids == ["first"]
    assert [n.workflow_node.launchplan_ref for n in outer.nodes[:2]] == [p.id for p in plans[:2]]
    assert [plan.spec.workflow_id for plan in plans] == [each.id for each in inner]
    assert [each.nodes[0].array_node.node.metadata.retries.retries for each in inner] == [8, 2, 2]
    assert inner[0].id != inner[1].id
    assert inner[1] == inner[2], "what shares a name is the same, so it can be registered twice"
    assert all(each.metadata_defaults.interruptible for each in inner)
    assert flow(numbers=[12]) == [2]


def test_isolated_it_keeps_bound_values_and_the_tasks_resolver():
    array = map_task(connected, bound_inputs_values={"by": 5}, isolate=True)
    inner, outer = templates(flow_of(array), "WorkflowSpec")

    assert outer.nodes[0].inputs[0].binding.scalar.primitive.integer == 5
    assert inner.nodes[0].inputs[0].binding.promise.var == "by"
    assert "task-name" in templates(flow_of(array), "TaskSpec")[0].container.args


@isolated_or_not
def test_it_maps_a_launch_plan_locally_and_warns_that_flyte_will_not(isolate):
    @workflow
    def single(number: int) -> int:
        return connected(number=number)

    plan = LaunchPlan.create(f"single-{isolate}", single)

    @workflow
    def flow() -> list[int]:
        return map_task(plan, isolate=isolate)(number=[2, 3])

    with pytest.warns(UserWarning, match=f"rejects a map over {plan.name} .* inside a @dynamic"):
        array = node_of(flow).array_node
        assert flow() == [6, 4]

    assert array.node.workflow_node.launchplan_ref.name == plan.name
    assert array.parallelism == 32_768
    assert is_map(templates(flow, "WorkflowSpec")[-1].nodes[0]) != isolate


def lost(target, **arguments):
    """What the warning names, without its reasons."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        map_task(target, **arguments)
    ours = [each for each in caught if "do not get" in str(each.message)]
    assert all(each.filename == __file__ for each in ours), "it points at the caller"
    texts = [str(each.message).partition(" do not get ")[2] for each in ours]
    texts = [text.removesuffix(". With connector=True they get the whole policy") for text in texts]
    return [name for text in texts for name in re.sub(r" \(.*?\)", "", text).split("; ")]


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_that_the_items_do_not_get_is_named(name):
    is_count = name.endswith(("resubmits", "losses", "nodes"))
    option = {name: "2Gi" if name == "max_memory" else 5 if is_count else "2h"}

    @task(task_config=Bide(**option))
    def with_bide(number: int) -> None: ...

    @guarded(**option)
    @task
    def with_guard(number: int) -> None: ...

    never = name in ("quota_wait", "api_wait", "resubmits", "unknown_resubmits", "keep_failed")
    in_part = name in ("pull_grace", "fail_grace", "config_grace")
    named = never or name == "max_memory"
    assert lost(partial(with_bide)) == [name] * named + [f"all of {name}"] * in_part
    assert lost(with_guard, isolate=True) == [name] * never


def test_options_that_hold_as_given_are_not_named():
    @task(task_config=Bide(pull_grace="2m", resubmits=0, max_memory="2Gi"))
    def modest(number: int) -> None: ...

    assert lost(modest, concurrency=2, min_successes=1, metadata=TaskMetadata(retries=1)) == []


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"environment": {"A": "1"}}, ["environment"]),
        ({"enable_deck": True, "run_all_sub_nodes": True}, ["run_all_sub_nodes", "enable_deck"]),
        ({"min_successes": 2, "min_success_ratio": 0.5}, ["min_successes"]),
        (
            {"metadata": TaskMetadata(annotations={"bide/policy": '{"api_wait":"1h"}'})},
            ["api_wait"],
        ),
    ],
)
def test_each_argument_that_the_items_do_not_get_is_named(arguments, named):
    assert lost(native, **arguments) == named


def test_a_task_config_belongs_to_the_task():
    with pytest.raises(TypeError, match="no argument 'task_config'; give it to the task"):
        map_task(native, task_config=Bide())


@either
def test_inside_dynamic_only_isolate_is_refused(item):
    @dynamic
    def spawning(isolate: bool) -> list[int]:
        return map_task(partial(item, by=1), isolate=isolate)(number=[1])

    assert spawning(isolate=False) == [12]
    with pytest.raises(BideError, match=r"isolate=True\) cannot be used inside @dynamic"):
        spawning(isolate=True)
