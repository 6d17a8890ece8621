import copy
import json
import runpy
from pathlib import Path

import pytest
import yaml

from bide import Policy
from tests.argo.helpers import FOLDERS, by_name, harden_text, hardened, lint, needs_lint
from tests.argo.runs import pod_nodes
from tests.lab.images import BUSYBOX

hera = pytest.importorskip("hera.workflows", reason="Hera is not installed")

from hera.shared import global_config, register_pre_build_hook  # noqa: E402

from bide_argo import HardenError, QuotaResource, fan_out, harden, retry_strategy  # noqa: E402

EXAMPLES = Path(__file__).parents[2] / "examples/argo"
KINDS = [hera.Workflow, hera.WorkflowTemplate, hera.ClusterWorkflowTemplate, hera.CronWorkflow]


@hera.script(volumes=[hera.Volume(name="scratch", size="1Gi", mount_path="/scratch")])
def score(shard: int, scale: int = 2):
    print(shard * scale)


def build(kind=hera.Workflow):
    extra = {"schedules": ["0 * * * *"]} if kind is hera.CronWorkflow else {}
    with (
        kind(name="w", entrypoint="main", parallelism=2, labels={"a": "b"}, **extra) as workflow,
        hera.DAG(name="main"),
    ):
        score(name="each", with_param=[1, 2, 3])
        score(name="side", arguments={"shard": 0})
    return workflow


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_comes_back_as_itself_with_the_rewrite_that_yaml_gets(kind):
    workflow = build(kind)
    result, notes = hardened(workflow, Policy(pull_grace="1h"))
    assert type(result) is kind
    assert result.workflows_service is workflow.workflows_service
    assert workflow.to_dict() == build(kind).to_dict()
    assert result.to_dict() == hardened(workflow.to_dict(), Policy(pull_grace="1h"))[0]
    assert yaml.safe_load(result.to_yaml()) == result.to_dict()
    assert "volumeClaimTemplates" in result.to_yaml()
    assert result.parallelism == 3
    assert "score: retries: can now run twice" in notes
    assert hardened(result)[0] == result


def test_the_ceiling_and_retries_alone_are_keywords():
    narrow, notes = hardened(build(), ceiling=2)
    assert (narrow.parallelism, narrow.templates[-1].parallelism) == (2, 1)
    assert "at most 2 pods" in notes
    plain, _ = hardened(narrow, retries_only=True)
    assert (plain.parallelism, list(by_name(plain.to_dict()))) == (2, ["main", "score"])


def test_create_sends_the_hardened_workflow():
    class Service(hera.WorkflowsService):
        def create_workflow(self, req, namespace=None):
            options = {"exclude_unset": True, "exclude_defaults": True}  # as Hera sends it
            self.sent = json.loads(req.model_dump_json(exclude_none=True, by_alias=True, **options))
            return req.workflow

    workflow = build()
    workflow.namespace, workflow.workflows_service = "team", Service()
    result, _ = hardened(workflow)
    result.create()
    assert workflow.workflows_service.sent["workflow"]["spec"] == result.to_dict()["spec"]


def test_pre_build_hooks_run_once_and_cannot_undo_the_work():
    @register_pre_build_hook
    def site_defaults(workflow: hera.Workflow) -> hera.Workflow:
        workflow.pod_metadata = hera.models.Metadata(labels={"team": "a"})
        workflow.name += "-x"
        return workflow

    try:
        result = copy.deepcopy(hardened(build())[0]).to_dict()
    finally:
        global_config.reset()
    assert result["metadata"]["name"] == "w-x"
    assert list(result["spec"]["podMetadata"]) == ["annotations", "labels"]


def test_notes_are_logged_unless_someone_takes_them(caplog):
    harden(build())
    assert "bide: Workflow w: score: retries" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["kind: Workflow"], "cannot harden a builtins.str"),
        ([{"apiVersion": "v1", "kind": "Pod"}], "v1 Pod is not one of"),
        ([{}, {"resubmits": 1}], "must be a bide.Policy"),
    ],
)
def test_the_wrong_thing_is_refused(arguments, message):
    with pytest.raises(HardenError, match=message):
        harden(*arguments)


@pytest.mark.parametrize("retries", [0, 2, hera.RetryStrategy(limit=1, retry_policy="OnError")])
def test_the_strategy_is_the_one_that_harden_writes(retries):
    def workflow(strategy):
        box = hera.Container(name="work", retry_strategy=strategy)
        return hera.Workflow(name="w", entrypoint="work", templates=[box])

    own = (hera.RetryStrategy(limit=retries) if retries == 2 else retries) or None
    by_hand = workflow(retry_strategy(Policy(resubmits=3), retries=retries))
    expected = hardened(workflow(own), Policy(resubmits=3))[0]
    assert by_name(by_hand.to_dict()) == by_name(expected.to_dict())
    assert hardened(by_hand)[0] == hardened(workflow(own))[0]


def test_fan_out_forwards_the_other_inputs_of_a_script():
    with hera.Workflow(name="w", entrypoint="all") as workflow:
        fan_out(score, name="all", item="shard", limit=4)
    template = by_name(workflow.to_dict())["all"]
    assert (template["parallelism"], "retryStrategy" in template) == (4, False)
    assert template["inputs"] == {
        "parameters": [{"name": "items"}, {"name": "scale", "default": "2"}]
    }
    assert template["dag"]["tasks"][0]["arguments"]["parameters"] == [
        {"name": "shard", "value": "{{item}}"},
        {"name": "scale", "value": "{{inputs.parameters.scale}}"},
    ]


def test_a_part_that_cannot_work_says_why():
    with pytest.raises(HardenError, match="0 or more"):
        retry_strategy(retries=-1)
    with pytest.raises(HardenError, match="OnTransientError"):
        retry_strategy(retries=hera.RetryStrategy(retry_policy="OnTransientError"))
    with hera.Workflow(name="w") as workflow:
        with pytest.raises(HardenError, match="no input parameter 'part'"):
            fan_out(score, name="all", item="part", limit=4)
        QuotaResource(name="gone", action="delete")
    with pytest.raises(HardenError, match="delete creates nothing"):
        workflow.build()


def example_texts():
    return {
        "pipeline.yaml": harden_text((EXAMPLES / "pipeline.yaml").read_text()),
        "whole.yaml": runpy.run_path(EXAMPLES / "whole_workflow.py")["hardened"].to_yaml(),
        "parts.yaml": runpy.run_path(EXAMPLES / "from_parts.py")["workflow"].to_yaml(),
    }


@needs_lint
def test_argo_accepts_the_examples(tmp_path):
    texts = example_texts()
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    assert lint(tmp_path, list(texts)) == {}


def test_the_examples_run(argo):
    namespace = argo.namespace()
    texts = [
        text.replace("image: busybox", f"image: {BUSYBOX}") for text in example_texts().values()
    ]
    names = [argo.submit(namespace, yaml.safe_load(text)) for text in texts]
    runs = [argo.wait(namespace, name) for name in names]
    assert [run["status"]["phase"] for run in runs] == ["Succeeded"] * 3
    assert [len(pod_nodes(run)) for run in runs] == [13, 6, 4]
    assert pod_nodes(runs[2], "publish")[0]["inputs"]["parameters"][0]["value"] == '["1","4","9"]'


@pytest.mark.skipif(not FOLDERS, reason="BIDE_ARGO_CORPUS names no folders of workflows")
def test_no_field_of_any_workflow_that_hera_can_hold_is_lost():
    count = 0
    for path in (path for folder in FOLDERS for path in folder.rglob("*.yaml")):
        try:
            manifest = yaml.safe_load(path.read_bytes())
            workflow = {kind.__name__: kind for kind in KINDS}[manifest["kind"]].from_dict(manifest)
            expected, _ = hardened(workflow.to_dict())
        except (yaml.YAMLError, KeyError, TypeError, ValueError):
            continue
        assert hardened(workflow)[0].to_dict() == expected, path
        count += 1
    print(f"{count} workflows")
    assert count
