"""What `bide harden` does with Sensors, Helm templates, and templates that a handler shares."""

import pytest
import yaml

from bide.commands.main import main
from bide_argo.hardening.expression import IS_A_STEP
from tests.argo.helpers import by_name, call, dag, harden_text, hardened, pod, steps, workflow

SENSOR = """\
apiVersion: argoproj.io/v1alpha1
kind: Sensor
metadata: {name: on-upload}
spec:
  triggers:
  - template:
      name: ingest  # a comment
      KIND:
        operation: OPERATION
        parameters: [{dest: DEST}]
        source:
          resource:
            apiVersion: argoproj.io/v1alpha1
            kind: Workflow
            metadata: {generateName: ingest-}
            spec:
              entrypoint: work
              templates:
              - name: work
                container: {image: busybox, args: [""]}
"""
HELM = "apiVersion: argoproj.io/v1alpha1\nkind: Workflow\nmetadata:\n  name: {{ .Values.name }}\n"


def sensor(kind="argoWorkflow", operation="submit", dest="spec.templates.0.container.args.0"):
    return SENSOR.replace("KIND", kind).replace("OPERATION", operation).replace("DEST", dest)


@pytest.mark.parametrize(("kind", "operation"), [("argoWorkflow", "submit"), ("k8s", "create")])
def test_the_workflow_of_a_trigger_is_hardened_in_place(kind, operation):
    def inner(text):
        return yaml.safe_load(text)["spec"]["triggers"][0]["template"][kind]["source"]["resource"]

    before = sensor(kind, operation)
    after = harden_text(before)

    assert inner(after) == hardened(inner(before))[0] != inner(before)
    assert set(before.splitlines()) <= set(after.splitlines())
    assert harden_text(after) == after


@pytest.mark.parametrize(
    "dest",
    [
        "spec",
        "spec.parallelism",
        "spec.templates.0.steps.0.0.withParam",
        "spec.templates.0.retryStrategy.limit",
    ],
)
def test_one_whose_trigger_writes_where_hardening_does_is_left_alone(dest, tmp_path, capsys):
    (file := tmp_path / "sensor.yaml").write_text(sensor(dest=dest))

    assert main(["harden", "--check", str(file)]) == 0
    assert f"left alone: its trigger writes to {dest}," in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        sensor(operation="resubmit"),
        sensor("k8s", "patch"),
        "apiVersion: argoproj.io/v1alpha1\nkind: Sensor\nspec: {triggers: [1, {template: []}]}\n",
        "apiVersion: argoproj.io/v1alpha1\nkind: Sensor\nspec: 5\n",
    ],
    ids=range(4),
)
def test_a_sensor_that_creates_no_workflow_stays_as_it_is(text):
    assert harden_text(text) == text


def test_a_trigger_whose_workflow_is_elsewhere_is_named(tmp_path, capsys):
    (tmp_path / "s.yaml").write_text(
        SENSOR.partition("KIND")[0] + "argoWorkflow: {source: {url: {}}}"
    )

    assert main(["harden", str(tmp_path)]) == 0
    assert "trigger ingest is skipped" in capsys.readouterr().err


@pytest.mark.parametrize("named", [["."], ["chart.yaml", "sensor.yaml"]])
def test_a_helm_template_is_skipped_with_advice_and_the_rest_is_hardened(
    named, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chart.yaml").write_text(HELM)
    (tmp_path / "sensor.yaml").write_text(sensor())

    assert main(["harden", "--in-place", *named]) == 0
    assert "skipped chart.yaml:4: this is a Helm template" in capsys.readouterr().err
    assert (tmp_path / "chart.yaml").read_text() == HELM
    assert "retryStrategy" in (tmp_path / "sensor.yaml").read_text()


def test_only_a_template_that_a_handler_shares_asks_whether_it_runs_as_a_step():
    asked = pod("asked", metadata={"annotations": {"bide/harden": "true"}})
    main = steps("main", call("shared"), call("own"), call("asked"))
    last = steps("last", call("shared"), call("notify"), call("asked"))
    leaves = pod("shared"), pod("own"), pod("notify"), asked

    result, notes = hardened(workflow(main, last, *leaves, onExit="last"))

    strategies = {name: each.get("retryStrategy") for name, each in by_name(result).items()}
    guarded = {name: IS_A_STEP in x["expression"] for name, x in strategies.items() if x}
    assert guarded == {"shared": True, "own": False, "asked": False}
    assert "shared: retries: can now run twice or more (as main.shared)" in notes


@pytest.mark.parametrize(("tasks", "templates"), [(198, 0), (0, 196)])
def test_no_join_takes_a_workflow_past_argos_limits(tasks, templates):
    more = [call(f"t{number}", "side") for number in range(tasks)]
    main = dag("main", call("inner"), call("work", depends="inner"), *more)
    spare = [pod(f"t{number}") for number in range(templates)]
    manifest = workflow(main, dag("inner", call("side")), pod("work"), pod("side"), *spare)

    result, notes = hardened(manifest, retries_only=True)

    assert by_name(result).keys() == by_name(manifest).keys()
    assert by_name(result)["main"] == main and "retryStrategy" not in by_name(result)["work"]
    assert "Argo allows 200" in notes
