"""Workflows that nobody edited, on Argo's real controller with its full resource definitions."""

import json

import pytest

from bide.sandbox.programs import install
from tests.argo.helpers import call, dag, pod, steps, workflow
from tests.argo.runs import pod_nodes, with_images
from tests.lab.argo import CLI, Argo, full_definitions
from tests.lab.cluster import Lab
from tests.mutator.helpers import mutating, note, protect, refer, reference
from tests.serving import BIDE

pytestmark = [
    pytest.mark.argo,
    pytest.mark.skipif(not full_definitions(), reason="BIDE_ARGO_CRDS must name Argo's full CRDs"),
]

QUICK = {"DEFAULT_REQUEUE_TIME": "2s"}
DEFAULTS = {
    "metadata": {"labels": {"from": "defaults"}},
    "spec": {"podMetadata": {"labels": {"pods": "defaults"}}},
}
SHAPES = ("inline", "templateRef", "workflowTemplateRef")


@pytest.fixture(scope="module")
def full():
    with Lab() as lab:
        argo = Argo(lab, env=QUICK, definitions=full_definitions())
        with mutating(lab):
            yield argo


class Team:
    """A namespace whose bodies count their runs, and whose `second` fails until it is mended."""

    def __init__(self, argo, mode="protect"):
        self.argo, self.lab, self.counter = argo, argo.lab, argo.lab.counter()
        self.name = protect(argo.lab.api, argo.namespace(), mode)

    def body(self, name, then="true"):
        """Its first pod exits as an evicted one does, if the parameter `hit` names it."""
        key = f"{name}-{{{{workflow.parameters.word}}}}"
        hit = f'[ "{{{{workflow.parameters.hit}}}}" = {name} ] && [ ! -e /once/{name} ]'
        script = (
            f"{self.counter.command(key)}; if {hit}; then touch /once/{name}; exit 143; fi; {then}"
        )
        template = with_images(pod(name, script))
        template["container"]["volumeMounts"] = [{"name": "once", "mountPath": "/once"}]
        return template

    def spec(self, hit=""):
        parameters = [{"name": "word", "value": "library"}, {"name": "hit", "value": hit}]
        folder = {"path": str(self.lab.folder / self.name), "type": "DirectoryOrCreate"}
        return {
            "arguments": {"parameters": parameters},
            "volumes": [{"name": "once", "hostPath": folder}],
        }

    def submit(self, shape, *templates, hit="", **spec):
        """Submit with Argo's own command, which sends copies of the library's templates."""
        spec |= self.spec(hit)
        manifest = workflow(*templates, **spec)
        if shape != "inline":
            library = workflow(*templates, kind="WorkflowTemplate", name="library", **spec)
            library["spec"]["podMetadata"] = {"labels": {"library": "yes"}}
            self.argo.submit(self.name, library)
            manifest = reference()
        if shape == "templateRef":
            manifest = workflow(steps("top", refer("main")), **self.spec(hit))
        file = self.lab.write(f"{self.name}.json", json.dumps(manifest))
        self.cli("submit", file, "-p", "word=own")
        return self

    def cli(self, *words):
        return self.lab.run([install(CLI) / "argo", "-n", self.name, *words]).stdout.strip()

    def wait(self, name="test"):
        return self.argo.wait(self.name, name, timeout=300)

    def mend(self):
        self.lab.write(f"{self.name}/mended", "")


def nested(team, second="true"):
    """A task after a nested DAG, which needs a join."""
    inner = dag("inner", call("first"))
    main = dag("main", call("inner"), call("second", depends="inner"))
    return main, inner, team.body("first"), team.body("second", second)


def chain(team, second):
    main = dag("main", call("first"), call("second", depends="first"))
    return main, team.body("first"), team.body("second", second)


def test_each_shape_is_retried_and_keeps_its_arguments_and_metadata(full):
    full.restart(env=QUICK, config={"workflowDefaults": DEFAULTS})
    teams = {shape: Team(full) for shape in SHAPES}
    for shape, team in teams.items():
        team.submit(shape, *nested(team), hit="second")

    for shape, team in teams.items():
        run = team.wait()
        assert run["status"]["phase"] == "Succeeded", (shape, run["status"].get("message"))
        assert team.counter.counts == {"first-own": 1, "second-own": 2}, shape
        assert run["metadata"]["labels"]["from"] == "defaults", shape
        for each in full.pods(team.name, "test"):
            labels = each["metadata"]["labels"]
            assert labels["pods"] == "defaults", shape
            assert ("library" in labels) == (shape != "inline"), shape


def test_a_shared_template_is_retried_as_a_step_and_not_as_a_handler(full):
    full.restart(env=QUICK)
    team = Team(full)
    script = team.counter.command("{{inputs.parameters.as}}") + "; exit 143"
    shared = with_images(pod("shared", script, takes=["as"]))
    hook = {"exit": {"template": "shared", "arguments": call("", args={"as": "hook"})["arguments"]}}
    main = steps("main", call("step", "shared", {"as": "step"}, hooks=hook))
    last = steps("last", call("notify", "shared", {"as": "handler"}))
    team.submit("inline", main, last, shared, onExit="last")

    assert team.wait()["status"]["phase"] == "Failed"
    assert team.counter.counts == {"step": 3, "hook": 1, "handler": 1}


@pytest.mark.parametrize(("mode", "runs"), [("Strict", 2), ("Secure", 1)])
def test_a_controller_that_restricts_references_accepts_what_bide_did(full, mode, runs):
    full.restart(env=QUICK, config={"workflowRestrictions": {"templateReferencing": mode}})
    direct, indirect = Team(full), Team(full)
    direct.submit("workflowTemplateRef", *chain(direct, "true"), hit="second")
    parts = workflow(indirect.body("far"), kind="WorkflowTemplate", name="parts")
    full.submit(indirect.name, parts)
    indirect.submit("workflowTemplateRef", steps("main", refer("far", library="parts")), hit="far")

    run = direct.wait()
    assert direct.counter.counts == {"first-own": 1, "second-own": runs}
    assert run["status"]["phase"] == ("Succeeded" if runs == 2 else "Failed")
    assert ("Secure" in str(note(run)["left"])) == (mode == "Secure")
    assert indirect.wait()["status"]["phase"] == "Succeeded"
    assert indirect.counter.counts == {"far-own": 2}


def test_a_suspended_reference_stays_suspended_until_it_is_resumed(full):
    full.restart(env=QUICK)
    team = Team(full)
    library = workflow(team.body("main"), kind="WorkflowTemplate", name="library", **team.spec())
    full.submit(team.name, library)
    full.submit(team.name, reference(suspend=True))
    full.lab.wait_for(lambda: full.get(team.name, "test")["status"].get("phase"))

    assert full.pods(team.name, "test") == []
    team.cli("resume", "test")
    assert team.wait()["status"]["phase"] == "Succeeded"


@pytest.mark.parametrize(
    ("first", "then"),
    [("protect", "protect"), ("protect", None), (None, "protect")],
    ids=["on", "switched off", "switched on"],
)
def test_a_failed_run_can_be_retried_and_resubmitted(full, first, then):
    full.restart(env=QUICK)
    teams, again = {shape: Team(full, first) for shape in SHAPES}, {}
    for shape, team in teams.items():
        team.submit(shape, *chain(team, "[ -e /once/mended ]"), hit="first" if first else "")
    for shape, team in teams.items():
        assert team.wait()["status"]["phase"] == "Failed"
        team.mend()
        team.counter.hits.clear()
        protect(full.lab.api, team.name, then)
        again[shape] = team.cli("resubmit", "--memoized", "test", "-o", "name")
        team.cli("retry", "test")

    ended = {}
    for shape, team in teams.items():
        runs = [team.wait(), team.wait(again[shape])]
        phases = [run["status"]["phase"] for run in runs]
        ended[shape] = phases, len(pod_nodes(runs[0])), dict(team.counter.counts)
    # With no Mutator to close it, Argo runs again a step that has a Retry node and succeeded.
    bodies = {"second-own": 2} | ({} if then else {"first-own": 1})
    assert ended == dict.fromkeys(SHAPES, (["Succeeded"] * 2, 3 if first else 2, bodies))


def test_memory_grows_though_each_pod_is_collected_and_the_ceiling_is_a_plain_failure(full):
    full.restart(env=QUICK)
    team = Team(full)
    protect(full.lab.api, team.name, policy={"max_memory": "256Mi"})

    def hungry(name, megabytes):
        fill = f"dd if=/dev/zero of=/dev/null bs={megabytes}M count=1 || {{ sleep 3; exit 137; }}"
        template = team.body(name, fill)
        template["container"]["resources"] = {"limits": {"memory": "64Mi"}}
        return template

    main = steps("main", [call("fits"), call("too-large", continueOn={"failed": True})])
    collected = {"podGC": {"strategy": "OnPodCompletion", "deleteDelayDuration": "0s"}}
    team.submit("inline", main, hungry("fits", 200), hungry("too-large", 400), **collected)

    assert team.wait()["status"]["phase"] == "Succeeded"
    assert team.counter.counts["fits-own"] == 3 <= team.counter.counts["too-large-own"] <= 4
    full.lab.wait_for(lambda: not full.pods(team.name, "test"))
    said = full.lab.run([*BIDE, "why", "-n", team.name]).stdout
    assert said.count("needed 256Mi, asked for 64Mi") == 1
