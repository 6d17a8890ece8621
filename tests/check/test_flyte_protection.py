"""Which of a Flyte workflow's steps are protected, and that each fix works."""

import re
import textwrap

import pytest

from bide import BideError
from bide.check import Protection, check
from tests.check.helpers import found, line_at, module, notes, save, states
from tests.flyte.connecting import documented_backend

pytest.importorskip("flytekit")
pytestmark = pytest.mark.filterwarnings("ignore:the items of map_task")

HEAD = """
import dataclasses, functools
import flytekit
from flytekit import *
from flytekit.core import legacy_map_task
from flytekit.core.task import TaskPlugins
from flytekit.extras.tasks.shell import ShellTask
import bide_flyte
from bide_flyte import Bide, guarded

@dataclasses.dataclass
class Plugin:
    task_type: str

class PluginTask(PythonFunctionTask):
    def __init__(self, task_config, task_function, **kwargs):
        super().__init__(task_config, task_function, task_type=task_config.task_type, **kwargs)

TaskPlugins.register_pythontask_plugin(Plugin, PluginTask)

@task
def bare(n: int) -> int: return 1

@task(task_config=Bide())
def safe(n: int) -> int: return 1
"""
IGNORE = 'annotations={"bide/ignore": "true"}'

# In each, <it> and <the map> are where the advice is carried out.
FUNCTION = "@{}<it>)\n{} work(n: int): {}\n"
CALLED = "@workflow\ndef main(): work(n=1)"
AWAITED = "@dynamic(retries=1)\ndef top(): work(n=1)\n@workflow\ndef main(): top()"
MAPPED = "@workflow\ndef main(): {}(work, 2)(n=[1, 2])"
PLAIN = FUNCTION.format("task(", "def", "...")
SHELL = "work = guarded(ShellTask('work', script='true', inputs={'n': int}, <it>))\n"
KINDS = {
    "task": PLAIN + CALLED,
    "async": FUNCTION.format("task(", "async def", "...") + AWAITED,
    "dynamic": FUNCTION.format("dynamic(", "def", "safe(n=n)") + CALLED,
    "eager": FUNCTION.format("eager(", "async def", "safe(n=n)") + AWAITED,
    "plugin": FUNCTION.format("task(task_config=Plugin('python-task'), ", "def", "...") + CALLED,
    "container": "work = (ContainerTask('work', 'a', ['true'], {'n': int}, <it>))\n" + CALLED,
    "shell": SHELL + CALLED,
    "bide's map": PLAIN + MAPPED.format("bide_flyte.map_task"),
    "flytekit's map": PLAIN + MAPPED.format("flytekit.map_task"),
    "legacy map": PLAIN + MAPPED.format("legacy_map_task.map_task"),
    "isolated map": PLAIN + MAPPED.format("functools.partial(bide_flyte.map_task, isolate=True)"),
    "map of shell": SHELL + MAPPED.format("bide_flyte.map_task"),
    "map of Bide": FUNCTION.format("task(task_config=Bide(), ", "def", "...")
    + MAPPED.format("bide_flyte.map_task"),
    "map with metadata": PLAIN + MAPPED.format("flytekit.map_task").replace("2)", "2, <the map>)"),
    "in a dynamic": PLAIN + "@dynamic(task_config=Bide())\ndef top(): work(n=1)\n"
    "@workflow\ndef main(): top()",
    "map in a dynamic": FUNCTION.format("task(task_config=Bide(), ", "def", "...")
    + "@dynamic(task_config=Bide())\ndef top(): bide_flyte.map_task(work)(n=[1])\n"
    "@workflow\ndef main(): top()",
}


@pytest.fixture
def flow(tmp_path):
    names = (f"flow{number}.py" for number in range(99))
    return lambda source: module(tmp_path, HEAD + textwrap.dedent(source), next(names))


def following(advice, source):
    """The source, changed in just the way that the words say."""
    edits = {"<it>": "", "<the map>": "metadata=TaskMetadata()"}
    if advice:
        whom, what = re.fullmatch("[Gg]ive (it|the map) (.*)", advice).groups()
        assert f"<{whom}>" in source
        edits[f"<{whom}>"] = what
    return re.sub("<it>|<the map>", lambda mark: edits[mark[0]], source)


@pytest.mark.parametrize("source", KINDS.values(), ids=KINDS)
def test_every_advice_works_for_its_kind_of_task(source, flow):
    before = check(flow(following("", source)))
    [step] = before.unprotected
    assert {each.fix for each in before.findings} <= {step.fix}
    protect, opt_out = step.fix.removesuffix(".").split(". To opt out, ")

    for advice in (*protect.split(", or "), opt_out):
        after = check(flow(following(advice, source)))

        assert after.findings == [], advice
        assert states(after)[step.step] == ("opted-out" if advice == opt_out else "protected")


@pytest.mark.parametrize(
    "made",
    [
        "ContainerTask('raw', 'busybox', ['true'], task_config=Bide())",
        "ShellTask('sh', script='true', task_config=Bide())",
    ],
)
def test_bide_on_a_task_with_no_function_says_what_to_use(made, flow):
    with pytest.raises(BideError, match=r"cannot take task_config=Bide\(\).*bide_flyte.guarded"):
        check(flow(made))


def test_each_node_is_counted_in_its_state(flow):
    report = check(
        flow(f"""
        @guarded
        @task
        def watched(): ...

        @task(retries=3)
        def retried(): ...

        @task(pod_template=PodTemplate(labels={{"bide/ignore": "true"}}))
        def ignored(): ...

        @guarded
        @task(annotations={{"bide/ignore": "false"}})
        def not_ignored(): ...

        @task(task_config=Plugin("ray"))
        def ray(): ...

        @task(task_config=Plugin("ray"), {IGNORE})
        def ignored_ray(): ...

        @reference_task(project="p", domain="d", name="far", version="1")
        def far(): ...

        @reference_launch_plan(project="p", domain="d", name="far_plan", version="1")
        def far_plan(): ...

        @workflow
        def main():
            watched().with_overrides(retries=1)
            watched()
            safe(n=1), retried(), ignored(), not_ignored(), ray(), ignored_ray(), far(), far_plan()
        """)
    )

    assert states(report) == {
        "main.watched[n0]": "protected",
        "main.watched[n1]": "unprotected",
        "main.safe": "protected",
        "main.retried": "protected",
        "main.ignored": "opted-out",
        "main.not_ignored": "unprotected",
        "main.ray": "not-checked",
        "main.ignored_ray": "opted-out",
        "main.far": "not-checked",
        "main.far_plan": "not-checked",
    }
    assert report.protection == report.workflows[0].protection == Protection(3, 2, 2, 3)
    assert report.findings == []


def test_a_launch_plan_is_looked_into_with_its_annotations(flow):
    file = flow("""
        @workflow
        def inner(): bare(n=1)

        ignoring = LaunchPlan.create("a", inner, annotations=Annotations({"bide/ignore": "true"}))

        @workflow
        def outer(): ignoring()

        @workflow
        def both(): ignoring(), inner()
    """)

    assert states(check(f"{file}:ignoring")) == {"inner.bare": "opted-out"}
    assert states(check(f"{file}:outer")) == {"inner.bare": "opted-out"}
    assert states(check(f"{file}:both")) == {"inner.bare": "unprotected"}


def test_bide_is_neither_counted_nor_advised_where_the_backend_cannot_run_it(flow, tmp_path):
    file = flow("@workflow\ndef main(): safe(n=1), bare(n=1)")
    for backend in ({"flyte_version": "1.16.6"}, {"flyte_config": save(tmp_path, {"tasks": {}})}):
        report = check(file, **backend)

        assert report.protection == Protection(unprotected=2)
        assert not any("task_config=Bide" in each.fix for each in report.steps)


def dynamic(flow, body, before=""):
    source = textwrap.dedent(before) + "\n@dynamic(task_config=Bide())\ndef top(n: int):\n"
    source += textwrap.indent(f"raise SystemExit('it was run')\n{body}", "    ")
    file = flow(source + "\n@workflow\ndef main(): top(n=1)")
    report = check(f"{file}:main")
    assert report.findings == [], "the run may never make these calls"
    assert states(report)["main.top"] == "protected"
    return report


@pytest.mark.parametrize(
    ("body", "before"),
    [
        ("for i in range(n): bare(n=i)", ""),
        ("[bare(n=i) for i in range(n)]", ""),
        ("def inner(): bare(n=1)", ""),
        ("alias(n=1)", "alias = bare"),
        ("TABLE['a'][n](n=1)", "TABLE = {'a': [bare]}"),
        ("helper()", "def helper(): helper(), deeper()\ndef deeper(run=bare): run(n=1)"),
        ("helper()", "@functools.cache\ndef helper(): bare(n=1)"),
        ("helper()", "helper = (lambda held: lambda: held(n=1))(bare)"),
        ("bound()", "bound = functools.partial(bare, n=1)"),
        ("Steps().go()", "class Steps:\n    def go(self): bare(n=1)"),
        ("it.run(n=1)", "@dataclasses.dataclass\nclass Held: run: object\nit = Held(bare)"),
        ("array(n=[1])", "array = bide_flyte.map_task(bare)"),
        ("flytekit.map_task(functools.partial(bare))(n=[1])", ""),
    ],
)
def test_a_task_is_found_however_a_dynamic_names_it(body, before, flow):
    report = dynamic(flow, body, before)

    assert states(report) == {"main.top": "protected", "top.bare": "unprotected"}


def test_a_dynamic_is_followed_into_workflows_other_dynamics_and_modules(flow, tmp_path):
    module(tmp_path, "import flytekit\n@flytekit.task\ndef far(): ...", "other.py")
    before = """
        import other

        @workflow
        def sub(): bare(n=1)

        @dynamic
        def again(): top(n=1), safe(n=1)

        @guarded
        @task
        def watched(): ...
    """
    body = "sub(), again(), other.far()\nwatched().with_overrides(retries=2)"

    report = dynamic(flow, body, before)

    assert states(report) == {
        "main.top": "protected",
        "sub.bare": "unprotected",
        "top.again": "unprotected",
        "again.top": "protected",
        "again.safe": "protected",
        "top.far": "unprotected",
        "top.watched": "protected",
    }
    [far] = [each for each in report.steps if each.step == "top.far"]
    assert line_at(far.place) == "sub(), again(), other.far()"


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("pass", "it names no task"),
        ("safe(n=1), globals()[str(n)]()", "it calls globals"),
        ("from not_loaded import work\nsafe(n=1), work()", "imports from not_loaded"),
        ("safe(n=1), ContainerTask('a', 'b', ['c'])()", "makes tasks of its own"),
        ("for each in [safe]: bide_flyte.map_task(each)(n=[1])", "maps over something"),
        ("safe(n=1).with_overrides(retries=n)", "sets retries"),
    ],
)
def test_what_a_dynamics_source_does_not_show_is_named(body, why, flow):
    [unseen] = [each for each in dynamic(flow, body).steps if each.state == "not-checked"]

    assert (unseen.step, why in unseen.reason) == ("top.*", True)


def test_looking_into_a_dynamic_runs_nothing(flow):
    before = """
        class Lazy:
            def __getattr__(self, name): raise SystemExit(name)
            def __iter__(self): raise SystemExit
            @property
            def model(self): raise SystemExit
    """
    file = flow(
        textwrap.dedent(before) + "def _make():\n    lazy = Lazy()\n    return lambda: lazy.a.b\n"
        "helper = _make()\n@dynamic(task_config=Bide())\ndef top(): helper(), safe(n=1)\n"
        "@workflow\ndef main(): top()"
    )
    assert check(file).protection == Protection(protected=2)


def test_a_workflow_in_a_dynamic_that_cannot_be_built_is_not_checked(flow):
    report = dynamic(flow, "broken()", "@workflow\ndef broken(): bare(wrong=1)")
    assert states(report)["top.broken"] == "not-checked"


@pytest.mark.parametrize(
    ("retries", "policy", "ignores_cause", "longest"),
    [
        (0, "", False, "11m"),
        (3, "", False, "20m"),
        (3, "resubmits=1", False, "14m40s"),
        (3, "", True, "12m"),
        (7, "", False, None),
    ],
)
def test_a_native_pull_waits_for_each_attempt_and_the_lasts_replacements(
    retries, policy, ignores_cause, longest, flow, tmp_path
):
    file = flow(f"""
        @guarded({policy})
        @task(retries={retries})
        def work(): ...

        @workflow
        def main(): work()
    """)
    config = save(tmp_path, {"propeller": {"node-config": {"ignore-retry-cause": ignores_cause}}})

    findings = check(file, flyte_config=config).findings

    assert [f"waits about {longest} in all" in each.message for each in findings] == (
        [True] if longest else []
    )


def test_a_pod_that_a_dynamic_makes_is_not_replaced(flow, tmp_path):
    file = flow("""
        @guarded
        @task(retries=1)
        def work(): ...

        @dynamic(retries=1)
        def top(): work()

        @workflow
        def main(): top()
    """)
    report = check(file, flyte_config=save(tmp_path, {"propeller": {}}))
    assert "retries=1 waits about 6m in all" in notes(report)


def test_a_module_saved_with_a_capital_extension_is_python(tmp_path):
    file = module(tmp_path, HEAD + "@workflow\ndef main(): bare(n=1)", "flow.PY")
    assert states(check(file)) == {"main.bare": "unprotected"}


def test_an_unknown_option_in_an_annotation_is_found_and_the_rest_holds(flow, tmp_path):
    file = flow("""
        @task(retries=1, annotations={"bide/policy": '{"pull_grace": "9h", "pul_grace": "1h"}'})
        def work(): ...

        @workflow
        def main(): work()
    """)

    report = check(file, flyte_config=save(tmp_path, documented_backend()))

    assert {code for code, _ in found(report)} == {"invalid", "backend"}
    assert "pull_grace=9h" in str(report.findings)
    assert report.protection == Protection(protected=1)


def test_the_options_that_a_maps_items_do_not_get_are_noted(flow):
    source = "@workflow\ndef main(): guarded(api_wait='1h')(bide_flyte.map_task(safe))(n=[1, 2])"
    assert "main.safe: its items do not get api_wait" in notes(check(flow(source)))


@pytest.mark.parametrize(
    ("version", "advice", "mended"),
    [
        (None, "bide_flyte.map_task", "bide_flyte.map_task(bare)"),
        (None, "a concurrency", "flytekit.map_task(bare, concurrency=99)"),
        ("1.16.4", "isolate=True", "bide_flyte.map_task(bare, isolate=True)"),
    ],
)
def test_the_advice_for_a_starving_map_works(version, advice, mended, flow):
    def starving(call):
        file = flow(f"@workflow\ndef main(ns: list[int]): bare(n=1), {call}(n=ns)")
        return [f.fix for f in check(file, flyte_version=version).findings if f.code == "starves"]

    [fix] = starving("flytekit.map_task(bare)")

    assert advice in fix
    assert starving(mended) == []


@pytest.mark.parametrize(
    ("task", "codes"),
    [
        ("@guarded(max_memory='1Gi')\n@task", ["out-of-memory"]),
        ("@guarded(max_memory='1Gi')\n@task(retries=1)", []),
        ("@task(task_config=Bide(max_memory='1Gi'))", []),
    ],
)
def test_a_native_task_needs_retries_for_more_memory_and_for_a_bad_node(task, codes, flow):
    report = check(flow(f"{task}\ndef work(n: int): ...\n{CALLED}"))

    assert [each.code for each in report.findings] == codes
    assert all("retries=1" in each.fix for each in report.findings)
    assert ("most rejections by a node" in notes(report)) == bool(codes)
