"""Flyte's workflow modules and its backend's configuration, offline."""

import textwrap

import pytest
import yaml

from bide import BideError
from bide.check import check
from tests.check.helpers import costs, found, line_at, module, notes, planned_pods, save
from tests.flyte.connecting import documented_backend
from tests.lab.flyte_backend import merged

pytest.importorskip("flytekit")

HEAD = """
import flytekit
from flytekit import ImageSpec, LaunchPlan, Resources, conditional, dynamic, task, workflow
import bide_flyte
from bide_flyte import Bide, guarded

@task(retries=1)
def item(n: int) -> int: return 1

@task(retries=1)
def side() -> int: return 1
"""
BESIDE = """
@workflow
def main(ns: list[int]):
    side()
    {}
"""
PROTECTED = """
@task(task_config=Bide())
def connected(n: int) -> int: return 1

@guarded(pull_grace="45m")
@task(retries=1)
def native() -> int: return 1

@workflow
def main(ns: list[int]):
    connected(n=native())
    bide_flyte.map_task(connected)(n=ns)
"""


@pytest.fixture
def flow(tmp_path):
    return lambda source: module(tmp_path, HEAD + textwrap.dedent(source))


def behaviour(name):
    return {"propeller": {"array-node-config": {"default-parallelism-behavior": name}}}


@pytest.mark.parametrize(
    ("call", "version", "config", "cost"),
    [
        ("flytekit.map_task(item)", None, None, None),
        ("flytekit.map_task(item)", None, {"propeller": {}}, 1),
        ("flytekit.map_task(item)", None, behaviour("hybrid"), None),
        ("flytekit.map_task(item, concurrency=0)", None, behaviour("hybrid"), 1),
        ("flytekit.map_task(item, concurrency=0)", None, behaviour("workflow"), None),
        ("flytekit.map_task(item, concurrency=50)", None, behaviour("workflow"), 1),
        ("flytekit.map_task(item, concurrency=50)", "1.16.4", None, 50),
        ("flytekit.map_task(item, concurrency=5)", "1.16.4", None, 5),
        ("bide_flyte.map_task(item)", None, None, 1),
        ("bide_flyte.map_task(item, isolate=True)", "v1.16.4", None, 1),
    ],
)
def test_a_map_costs_what_that_backend_charges(call, version, config, cost, flow, tmp_path):
    files = [save(tmp_path, config)] if config else []

    report = check(flow(BESIDE.format(f"{call}(n=ns)")), flyte_version=version, flyte_config=files)

    assert costs(report) == {"main.side": 1, "main.item": cost}
    starves = cost is None or cost >= 25
    assert [line_at(each.place) for each in report.findings] == [f"{call}(n=ns)"] * starves
    assert all(each.message.endswith("can starve side") for each in report.findings)


def test_a_sub_workflow_shares_the_limit_and_a_launch_plan_does_not(flow):
    file = flow("""
        @workflow
        def inner(ns: list[int]):
            flytekit.map_task(item)(n=ns)

        @workflow
        def shared(ns: list[int]):
            side()
            inner(ns=ns)

        @workflow
        def apart(ns: list[int]):
            side()
            LaunchPlan.get_or_create(inner)(ns=ns)
    """)

    assert found(check(f"{file}:shared")) == [("starves", "inner.item")]
    assert found(check(f"{file}:apart")) == []


def test_the_limit_comes_from_the_flag_the_launch_plan_or_the_backend(flow, tmp_path):
    file = flow(
        BESIDE.format("flytekit.map_task(item)(n=[1, 2, 3, 4])")
        + "plan = LaunchPlan.get_or_create(main, name='tight', max_parallelism=3)"
    )
    config = save(tmp_path, {"flyteadmin": {"maxParallelism": 4}, **behaviour("hybrid")})

    def limit(name, **options):
        report = check(f"{file}:{name}", **options)
        return report.workflows[0].parallelism[0].limit, len(report.findings)

    assert limit("plan") == (3, 1)
    assert limit("main", flyte_config=config) == (4, 1)
    assert limit("plan", max_parallelism=5) == (5, 0)


def test_branches_gates_dynamics_and_handlers_are_all_read(flow):
    report = check(
        flow("""
        import datetime

        @dynamic(retries=1)
        def later(): ...

        @task
        def in_a_branch() -> int: return 1

        @task
        def clean_up(n: int): ...

        @workflow(on_failure=clean_up)
        def main(n: int):
            flytekit.sleep(datetime.timedelta(seconds=1)) >> later()
            conditional("pick").if_(n > 1).then(side()).else_().then(in_a_branch())
        """)
    )

    assert found(report) == [("eviction", "in_a_branch"), ("eviction", "clean_up")]
    assert (costs(report)["main.pick"], min(costs(report).values())) == (1, 0)
    assert "later: only the run will tell its nodes" in notes(report)


def test_an_eviction_kills_a_native_task_with_no_retries(flow, tmp_path):
    file = flow("""
        @task
        def bare(): ...

        @task
        def overridden(): ...

        @guarded
        @task
        def watched(): ...

        @workflow
        def main():
            bare(), watched(), side()
            overridden().with_overrides(retries=2)
    """)
    generous = merged(
        documented_backend(), {"propeller": {"node-config": {"default-max-attempts": 3}}}
    )

    report = check(file)

    assert found(report) == [("eviction", "bare")]
    assert line_at(report.findings[0].place) == "@task"
    assert "watched: an eviction under node pressure" in notes(report)
    assert check(file, flyte_config=save(tmp_path, generous)).findings == []


def test_a_protected_workflow_is_clean_alone_and_on_the_documented_backend(flow, tmp_path):
    file = flow(PROTECTED)
    assert check(file).findings == []
    assert check(file, flyte_config=save(tmp_path, documented_backend())).findings == []


@pytest.mark.parametrize(
    ("path", "value", "line"),
    [
        ("tasks.task-plugins.enabled-plugins", ["container"], "enabled-plugins:"),
        ("plugins.connector-service.connectorForTaskTypes.bide", None, "connectorForTaskTypes:"),
        ("plugins.connector-service.connectors.bide.endpoint", "", "endpoint: ''"),
        ("plugins.connector-service.connectors.bide.defaultServiceConfig", "{}", "defaultServ"),
        ("plugins.connector-service.webApi.caching.maxSystemFailures", 5, "maxSystemFailures: 5"),
        ("plugins.k8s.image-pull-backoff-grace-period", "3m", "image-pull-backoff-grace-period"),
        ("plugins.k8s.pod-pending-timeout", "2h", "pod-pending-timeout: 2h"),
    ],
)
@pytest.mark.parametrize("wrapped", [False, True], ids=["file", "ConfigMap"])
def test_each_setting_that_bide_depends_on_is_found_at_its_line(
    path, value, line, wrapped, flow, tmp_path
):
    for name in reversed(path.split(".")):
        value = {name: value}
    text = yaml.safe_dump(merged(documented_backend(), value))
    if wrapped:
        text = "kind: ConfigMap\ndata:\n  core.yaml: |\n" + textwrap.indent(text, "    ")
    (config := tmp_path / "backend.yaml").write_text(text)

    findings = check(flow(PROTECTED), flyte_config=config).findings

    assert {(each.code, each.step) for each in findings} == {("backend", path)}
    assert line_at(findings[0].place).startswith(line)


def test_a_backend_that_is_too_old_for_the_connector(flow):
    assert ("backend", "connected") in found(check(flow(PROTECTED), flyte_version="1.16.6"))


def test_flytekits_map_over_a_bide_task_is_invalid(flow):
    [finding] = check(
        flow(PROTECTED.replace("bide_flyte.map_task(connected", "flytekit.map_task(connected, 5"))
    ).findings
    assert finding.code == "invalid"
    assert "from bide_flyte import map_task" in finding.fix


def test_a_request_above_the_backends_limit_is_never_registered(flow, tmp_path):
    file = flow("""
        @task(retries=1, requests=Resources(mem="8Gi"))
        def big(): ...

        @workflow
        def main():
            big()
    """)
    admin = {
        "kind": "ConfigMap",
        "data": {"resources.yaml": "task_resources: {limits: {memory: 4Gi}}"},
    }
    config = save(tmp_path, {"kind": "List", "items": [admin]})

    [finding] = check(file, flyte_config=config).findings

    assert "memory=8Gi is above the backend's limit of 4Gi" in finding.message
    assert check(file).findings == []


def test_no_image_is_built(flow, monkeypatch):
    monkeypatch.setattr("flytekit.image_spec.image_spec.ImageBuildEngine.build", pytest.fail)
    file = flow("""
        @task(container_image=ImageSpec(packages=["numpy"]))
        def built(): ...

        @task(container_image="{{.image.gpu.fqn}}:1", task_config=Bide())
        def named(): ...

        @workflow
        def main():
            built(), named()
    """)
    assert set(planned_pods(file)) == {"built", "named"}


def test_a_workflow_that_does_not_compile_is_an_error_at_its_line(flow):
    with pytest.raises(BideError, match=r"\.py:16: \w+: .*while it was being built"):
        check(flow(BESIDE.format("item(wrong=1)")))


def test_a_task_whose_amount_is_no_quantity_is_invalid(flow):
    source = BESIDE.format("item(n=1).with_overrides(limits=Resources(cpu='two'))")
    [finding] = check(flow(source)).findings
    assert (finding.code, "'two' is not a quantity" in finding.message) == ("invalid", True)


@pytest.mark.parametrize(
    ("config", "error"),
    [
        ({"other": 1}, "not Flyte's configuration"),
        ({"tasks": {}, "task_resources": {"defaults": {"cpu": "lots"}}}, r"yaml:4: .*'lots'"),
        ({"plugins": {"k8s": {"default-labels": ["team"]}}}, "default-labels must be a mapping"),
    ],
)
def test_a_configuration_that_cannot_be_read_is_an_error(config, error, flow, tmp_path):
    with pytest.raises(BideError, match=error):
        check(flow(PROTECTED), flyte_config=save(tmp_path, config))
