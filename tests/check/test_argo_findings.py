"""Helm templates, semaphores, misplaced limits, and resource templates that only get."""

import pytest

from bide import BideError
from bide.check import check
from bide.commands.main import main
from tests.argo.helpers import call, dag, hardened, pod, steps, workflow
from tests.check.helpers import RETRIED, create, found, notes, save, states

WORKFLOW = """\
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: load
spec:
  entrypoint: load
  templates:
    - name: load
      container:
        image: busybox
        command: [sh, -c]
        args:
          - |
            kubectl get pod {{pod.name}} -o go-template='{{ .status.phase }}'
            {{ range .items }}
            true
"""
HELM = {
    "a condition": "{{- if .Values.enabled }}\n" + WORKFLOW + "{{- end }}\n",
    "a condition on a variable": "{{ if $on }}\n" + WORKFLOW + "{{ end }}\n",
    "a comment": "{{/* The loader. */}}\n" + WORKFLOW,
    "part of a value": WORKFLOW.replace("  name: load", "  name: {{ .Release.Name }}-load", 1),
    "a value that parses": WORKFLOW.replace("busybox", "{{ .Values.image }}"),
    "a function": WORKFLOW.replace("busybox", "{{ upper $image }}"),
    "quotes within quotes": WORKFLOW.replace("busybox", '"{{ include "app.image" . }}"'),
    "a block": WORKFLOW.replace("spec:", "  {{- toYaml .Values.meta | nindent 2 }}\nspec:"),
    "a quoted number": WORKFLOW.replace("spec:", 'spec:\n  parallelism: "{{ .Values.width }}"'),
}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("text", HELM.values(), ids=HELM)
def test_a_helm_template_gets_the_advice_to_render_it(tmp_path, capsys, text, ending):
    (file := tmp_path / "load.yaml").write_text(text, newline=ending)

    for command in ("check", "harden"):
        assert main([command, str(file)]) == 2
        assert f"`helm template CHART | bide {command} -`" in capsys.readouterr().err


def test_the_advice_names_the_chart(tmp_path):
    (folder := tmp_path / "my chart" / "templates").mkdir(parents=True)
    folder.with_name("Chart.yaml").write_text("name: mine\n")
    (folder / "load.yaml").write_text(HELM["a condition"])

    with pytest.raises(BideError, match=r"load.yaml:1: .*helm template '\S+/my chart' \| bide"):
        check(tmp_path)


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ("{{inputs.parameters.image}}:1", "needs quotes"),
        ("{{ workflow.parameters.image }}:1", "needs quotes"),
        ("{{= sprig.trim(item) }}:1", "needs quotes"),
        ("[busybox", "while parsing"),
    ],
)
def test_argos_tags_and_a_script_with_go_templates_are_not_helms(tmp_path, wrong, words):
    (file := tmp_path / "load.yaml").write_text(WORKFLOW)
    assert found(check(file)) == [("eviction", "load")]
    file.write_text(WORKFLOW.replace("busybox", wrong))

    with pytest.raises(BideError, match=words) as error:
        check(file)
    assert "Helm" not in str(error.value)


def lock(key="pods"):
    return {"semaphores": [{"configMapKeyRef": {"name": "limits", "key": key}}]}


def limits(size):
    return {"kind": "ConfigMap", "metadata": {"name": "limits"}, "data": {"pods": size, "own": "2"}}


LOOP = call("shards", "work", withSequence={"count": "50"})
WORK, OTHER = pod("work", synchronization=lock()), call("other", "work")
STARVED = dag("main", LOOP, OTHER), WORK
BY_CALLER = pod("work", takes=["key"], synchronization=lock("{{inputs.parameters.key}}"))
SEMAPHORES = {
    "a sibling": (workflow(*STARVED), ["main.shards"]),
    "the field of Argo 3": (
        workflow(STARVED[0], pod("work", synchronization={"semaphore": lock()["semaphores"][0]})),
        ["main.shards"],
    ),
    "a loop further in": (
        workflow(dag("main", call("inner"), OTHER), steps("inner", LOOP), WORK),
        ["inner.shards"],
    ),
    "held by a template of steps": (
        workflow(STARVED[0], steps("work", call("leaf"), synchronization=lock()), pod("leaf")),
        ["main.shards"],
    ),
    "a key from a parameter": (
        workflow(dag("main", *(call(**c, args={"key": "pods"}) for c in (LOOP, OTHER))), BY_CALLER),
        ["main.shards"],
    ),
    "two keys from a parameter": (
        workflow(
            dag("main", call(**LOOP, args={"key": "pods"}), call(**OTHER, args={"key": "own"})),
            BY_CALLER,
        ),
        [],
    ),
    "a step that follows the loop": (workflow(steps("main", LOOP, OTHER), WORK), []),
    "a sibling with none": (workflow(dag("main", LOOP, call("free")), WORK, pod("free")), []),
    "a sibling with its own": (
        workflow(dag("main", LOOP, call("own")), WORK, pod("own", synchronization=lock("own"))),
        [],
    ),
    "a loop that leaves a permit": (
        workflow(
            dag("main", call("inner"), OTHER, call("third", "work")),
            steps("inner", LOOP, parallelism=2),
            WORK,
        ),
        [],
    ),
    "one pod at a time": (workflow(*STARVED, parallelism=1), []),
}


@pytest.mark.parametrize(("manifest", "starving"), SEMAPHORES.values(), ids=SEMAPHORES)
def test_a_loop_that_takes_every_permit(tmp_path, manifest, starving):
    save(tmp_path, limits("3"), name="limits.yaml")
    save(tmp_path, manifest)

    findings = check(tmp_path).findings

    assert [each.step for each in findings if each.code == "starves"] == starving


def test_a_semaphores_size_comes_from_the_inputs_or_the_cluster(bare_sandbox, stage, tmp_path):
    manifest = workflow(*STARVED, **RETRIED)
    create(stage.api, stage.name, "ConfigMap", "limits", data={"pods": "4"})

    unknown = check(manifest)
    asked = check(manifest, namespace=stage.name, kubeconfig=bare_sandbox.kubeconfig)

    assert unknown.findings == []
    assert "the size of the semaphore limits/pods is not known" in notes(unknown)
    assert "the semaphore limits/pods is 4, so it can starve other" in asked.findings[0].message
    assert found(check(save(tmp_path, hardened(manifest)[0], limits(2)))) == found(asked)
    for size in ("1", "51", "0", "many"):
        assert check(save(tmp_path, manifest, limits(size))).findings == []


@pytest.mark.parametrize(
    "body",
    [
        {"container": {"image": "i"}},
        {"script": {"image": "i", "source": "true"}},
        {"containerSet": {"containers": [{"name": "main", "image": "i"}]}},
        {"resource": {"action": "get", "manifest": "kind: Thing"}},
        {"suspend": {}},
        {"http": {"url": "http://example.com"}},
    ],
    ids=lambda body: next(iter(body)),
)
def test_a_parallelism_belongs_on_steps_or_a_dag(body):
    leaf = {"parallelism": 2, **body}
    main = dag("main", call("named"), {"name": "inlined", "inline": leaf}, parallelism=2)

    report = check(workflow(main, {"name": "named", **leaf}, {"name": "idle", **leaf}, **RETRIED))

    assert sorted(found(report)) == [("invalid", x) for x in ("idle", "main.inlined", "named")]


def resource(action):
    return workflow({"name": "work", "resource": {"action": action, "manifest": "kind: Thing"}})


def test_a_step_that_only_gets_is_retried_like_any_other():
    after, said = hardened(resource("get"))
    ordinary = hardened(workflow(pod("work")))[0]

    assert found(check(resource("get"))) == [("eviction", "work")]
    assert (check(after).findings, states(check(after))) == ([], {"work": "protected"})
    assert "free retries" in said
    [ours], [theirs] = (each["spec"]["templates"] for each in (after, ordinary))
    assert ours["retryStrategy"] == theirs["retryStrategy"]


@pytest.mark.parametrize(
    ("action", "risk"), [("delete", "delete an object"), ("patch", "change its object twice")]
)
def test_harden_and_check_give_the_same_reason_against_a_retry(action, risk):
    for said in (hardened(resource(action))[1], notes(check(resource(action)))):
        assert f"a second attempt could {risk}" in said
