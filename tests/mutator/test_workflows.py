"""What the Mutator makes of a new Workflow, on a real API server."""

import base64
import copy
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bide import Policy
from bide_argo.hardening.strategy import is_hardened
from tests.argo.helpers import by_name, call, dag, hardened, pod, steps, workflow
from tests.deploy.helpers import total
from tests.lab.api import direct_session
from tests.mutator.helpers import configure, dry_run, note, protect, refer, reference, wide
from tests.stage import Stage

LOOP = call("work", withSequence={"count": "9"})
PLAIN = workflow(dag("main", LOOP, call("side")), pod("work"), pod("side"), parallelism=3)
AFTER_A_DAG = (
    dag("main", call("inner"), call("work", depends="inner")),
    dag("inner", call("work")),
)


def made(team, manifest):
    return dry_run(team.api, team.name, manifest)


def library(team, *templates, name="library", kind="WorkflowTemplate", **spec):
    manifest = workflow(*templates, kind=kind, name=name, **spec)
    return team.api.create(manifest, team.name if kind == "WorkflowTemplate" else None)


def has_retries(template):
    return is_hardened(template.get("retryStrategy", {}))


def assert_left_alone(stored, manifest, words):
    assert (stored["spec"], stored.get("status")) == (manifest["spec"], manifest.get("status"))
    assert note(stored)["changed"] == [] and words in note(stored)["left"][0]


def test_it_gets_hardens_retries_and_keeps_its_loops_and_limits(team):
    stored = made(team, PLAIN)

    assert by_name(stored) == by_name(hardened(PLAIN, retries_only=True)[0])
    assert stored["spec"] | {"templates": []} == PLAIN["spec"] | {"templates": []}
    assert note(stored) == {"version": 1, "changed": ["retries for work, side"], "left": []}


def test_a_workflow_that_was_hardened_keeps_its_wrappers_and_its_ceiling(team):
    manifest, _ = hardened(PLAIN, Policy(resubmits=3))

    assert made(team, manifest)["spec"] == manifest["spec"]


def test_the_namespaces_policy_lies_beneath_the_workflows(team):
    protect(team.api, team.name, "observe")
    protect(team.api, team.name, policy={"resubmits": 4})
    own = {"podMetadata": {"annotations": {"bide/policy": '{"resubmits": 6}'}}}

    limits = [
        by_name(made(team, workflow(pod("work"), **spec)))["work"]["retryStrategy"]["limit"]
        for spec in ({}, own)
    ]
    assert limits == ["4", "6"]


@pytest.mark.parametrize("shape", ["inline", "templateRef", "workflowTemplateRef"])
def test_a_second_call_changes_nothing_and_a_copied_note_is_not_believed(team, shape):
    library(team, *AFTER_A_DAG, pod("work"))
    manifest = {
        "inline": workflow(*AFTER_A_DAG, pod("work")),
        "templateRef": workflow(steps("top", refer("main"))),
        "workflowTemplateRef": reference(),
    }[shape]

    def parts(stored):
        return stored["spec"], stored.get("status"), stored["metadata"]["annotations"]

    once = made(team, manifest)
    twice = made(team, once | {"metadata": manifest["metadata"]})
    noted = copy.deepcopy(manifest)
    noted["metadata"]["annotations"] = once["metadata"]["annotations"]

    assert len(note(once)["changed"]) == 2
    assert parts(once) == parts(twice) == parts(made(team, noted))


@pytest.mark.parametrize(
    "opt_out",
    [
        {"metadata": {"name": "test", "annotations": {"bide/ignore": "true"}}},
        {"metadata": {"name": "test", "labels": {"bide/ignore": "yes"}}},
        {"metadata": {"name": "test", "annotations": {"bide/harden": "false"}}},
        {"spec": PLAIN["spec"] | {"podMetadata": {"annotations": {"bide/ignore": "true"}}}},
        {"spec": PLAIN["spec"] | {"workflowMetadata": {"labels": {"bide/harden": "false"}}}},
    ],
)
def test_one_that_opts_out_is_not_even_noted(team, opt_out):
    stored = made(team, PLAIN | opt_out)

    assert (stored["spec"], note(stored)) == ((PLAIN | opt_out)["spec"], None)


@pytest.mark.parametrize("mode", ["observe", None])
def test_nothing_changes_outside_a_protected_namespace(team, mode):
    protect(team.api, team.name, mode)
    stored = made(team, PLAIN)

    assert (stored["spec"], note(stored)) == (PLAIN["spec"], None)


def test_libraries_are_copied_with_their_pod_metadata_and_are_not_changed(team):
    inline = {"name": "step", "inline": {"container": {"image": "busybox"}}}
    far = refer("far", library=team.name, clusterScope=True)
    own = pod("work", metadata={"labels": {"a": "own"}}, plugin=None)
    shared = {"labels": {"a": "shared", "b": "shared"}}
    before = library(
        team, steps("main", call("work"), far, inline), own, pod("unused"), podMetadata=shared
    )
    library(team, pod("far"), name=team.name, kind="ClusterWorkflowTemplate")
    manifest = workflow(steps("top", refer("main")))

    stored = made(team, manifest)

    copies = stored["status"]["storedTemplates"]
    assert {key: has_retries(each) for key, each in copies.items()} == {
        "namespaced/library/main": False,
        "namespaced/library/work": True,
        "namespaced/library/inline/step": True,
        f"cluster/{team.name}/far": True,
    }
    assert copies["namespaced/library/work"]["metadata"] == {"labels": {"a": "own", "b": "shared"}}
    assert stored["spec"] == manifest["spec"]
    assert team.api.get("workflowtemplates", "library", team.name) == before


def test_a_copy_that_argos_client_sent_is_hardened_in_place_of_the_librarys(team):
    library(team, pod("work", "echo new"))
    sent = {"storedTemplates": {"namespaced/library/work": pod("work", "echo old")}}

    stored = made(team, workflow(steps("top", refer("work"))) | {"status": sent})

    [copied] = stored["status"]["storedTemplates"].values()
    assert has_retries(copied) and copied["container"]["command"][-1] == "echo old"


@pytest.mark.parametrize("name", ["library", "../../{other}/workflowtemplates/library", "..", ""])
def test_no_reference_reaches_another_namespace(team, name):
    other = Stage(team.api)
    library(other, pod("work", "echo secret"))
    name = name.format(other=other.name)

    for manifest in (workflow(steps("top", refer("work", library=name))), reference(name)):
        stored = made(team, manifest)
        assert "status" not in stored and note(stored)["changed"] == []


def test_only_a_caller_who_has_the_registrations_path_is_shown_a_library(team, tmp_path):
    library(team, pod("work"))
    [registration] = team.api.list("mutatingwebhookconfigurations")
    [target] = [x["clientConfig"] for x in registration["webhooks"] if "workflows" in x["name"]]
    (trusted := tmp_path / "ca.crt").write_bytes(base64.b64decode(target["caBundle"]))
    review = {"request": {"uid": "1", "namespace": team.name, "object": reference()}}
    public = target["url"].rpartition("/")[0]

    replies = [
        direct_session().post(url, json=review, verify=trusted)
        for url in (target["url"], public, f"{public}/", f"{public}/{'0' * 32}")
    ]

    assert [reply.status_code for reply in replies] == [200, 404, 404, 403]
    assert "patch" in replies[0].json()["response"]


def test_a_library_that_opts_out_is_left_to_argo(team):
    library(team, pod("work"), podMetadata={"annotations": {"bide/harden": "false"}})

    assert "status" not in made(team, workflow(steps("top", refer("work"))))
    assert note(made(team, reference())) is None


def test_a_reference_gets_a_copy_of_the_spec_and_the_defaults_metadata(team):
    defaults = {"metadata": {"labels": {"a": "default", "b": "default"}, "annotations": {"c": "d"}}}
    configure(team.api, {"workflowDefaults": defaults})
    library(team, steps("main", call("work")), pod("work"), pod("other"), parallelism=2)
    manifest = reference() | {"metadata": {"name": "test", "labels": {"a": "own"}}}

    stored = made(team, manifest)

    spec = stored["status"]["storedWorkflowTemplateSpec"]
    assert [has_retries(each) for each in spec["templates"]] == [False, True, False]
    assert (spec["parallelism"], stored["spec"]) == (2, manifest["spec"])
    assert stored["metadata"]["labels"] == {"a": "own", "b": "default"}
    assert stored["metadata"]["annotations"]["c"] == "d"


@pytest.mark.parametrize(
    ("default", "outcome"), [({"limit": "2"}, "12"), ({"limit": "0"}, None)], ids=str
)
def test_the_retries_of_the_controllers_defaults_are_the_users(team, default, outcome):
    configure(team.api, {"config": {"workflowDefaults": {"spec": {"retryStrategy": default}}}})

    work = by_name(made(team, PLAIN))["work"]

    assert work.get("retryStrategy", {}).get("limit") == outcome


def test_under_secure_only_the_templates_behind_a_template_ref_are_hardened(team):
    configure(team.api, {"workflowRestrictions": {"templateReferencing": "Secure"}})
    library(team, steps("main", call("work"), refer("far", library="parts")), pod("work"))
    library(team, pod("far"), name="parts")

    stored = made(team, reference())

    assert list(stored["status"]) == ["storedTemplates"]
    assert note(stored)["changed"] == ["retries for parts/far"]
    assert "templateReferencing: Secure" in note(stored)["left"][0]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (None, "finds no ConfigMap"),
        ({"instanceID": "another"}, "finds no ConfigMap"),
        ({"workflowDefaults": {"spec": {"retryStrategy": 5}}}, "retryStrategy must be a mapping"),
        ({"workflowDefaults": {"spec": {"templates": [{"name": "work"}]}}}, "change one of its"),
    ],
)
def test_it_is_left_alone_if_its_controllers_settings_are_in_doubt(team, config, words):
    configure(team.api, config)

    assert_left_alone(made(team, PLAIN), PLAIN, words)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: wide(1000), "1000 of its templates run pods"),
        (lambda: wide(1, "x" * 600_000), "it is above 512 KiB"),
        (lambda: wide(100, "x" * 3000), "it would be above 512 KiB"),
        (lambda: workflow(pod("work", retryStrategy=[])), "retryStrategy must be a mapping"),
        (lambda: reference("absent"), "WorkflowTemplate absent does not exist"),
        (
            lambda: workflow(*AFTER_A_DAG, pod("work"), *(pod(f"t{n}") for n in range(197))),
            "Argo allows 200 templates",
        ),
    ],
)
def test_it_is_left_alone_with_the_reason_if_a_change_could_break_it(team, server, make, words):
    stored = team.api.create(manifest := make(), team.name)

    assert_left_alone(stored, manifest, words)
    scraped = direct_session().get(server.metrics).text
    counted = {"part": "mutator", "served_namespace": team.name, "action": "leave-alone"}
    assert total(scraped, "bide_actions_total", **counted) == 1


def test_annotations_that_are_full_get_no_note_and_no_change(team):
    full = PLAIN | {"metadata": {"name": "test", "annotations": {"a": "x" * (256 * 1024 - 9)}}}

    stored = made(team, full)

    assert (stored["spec"], note(stored)) == (PLAIN["spec"], None)


def test_a_resubmit_of_a_run_that_had_no_retries_is_left_alone(team):
    nodes = {"a": {"type": "Pod", "phase": "Pending", "templateName": "work"}}
    manifest = PLAIN | {"status": {"nodes": nodes}}

    assert_left_alone(made(team, manifest), manifest, "a run that had no retries")


def places(value, path=()):
    yield path
    inner = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    for key, each in inner:
        yield from places(each, (*path, key))


ODD = [None, 0, -1, 2**62, 1.5, True, "", "{{x}}", "\x00'`\"\n", [], [[]], [None], {}, {"name": {}}]
RICH = workflow(
    dag(
        "main",
        call("inner"),
        refer("work") | {"depends": "inner"},
        call("own", hooks={"exit": {"template": "own"}}),
    ),
    steps("inner", {"name": "a", "inline": {"container": {"image": "busybox"}}}),
    pod("own", retryStrategy={"limit": "1"}, metadata={"annotations": {"a": "b"}}),
    onExit="own",
) | {
    "status": {
        "nodes": {"a": {"type": "Retry", "children": ["b"]}, "b": {"nodeFlag": {"retried": True}}},
        "storedTemplates": {"namespaced/library/work": pod("work")},
    }
}


@settings(
    max_examples=150,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sampled_from([x for x in places(RICH) if x[:1] in [("spec",), ("status",)]]),
    st.sampled_from(ODD),
)
def test_no_odd_value_keeps_a_workflow_from_being_created(team, server, place, value):
    if not team.api.get("workflowtemplates", "library", team.name):
        library(team, pod("work"))
    holder = manifest = json.loads(json.dumps(RICH))
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = value

    stored = made(team, manifest)

    if not (note(stored) or {}).get("changed"):
        assert stored.get("spec") == manifest["spec"]
    assert server.process.poll() is None
