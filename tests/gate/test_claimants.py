"""Which of an engine's pods share a turn."""

import pytest

from bide.plugins import installed_plugins
from bide.verdicts.objects import Container, Metadata, OwnerReference, Pod, PodSpec


def claimant(api_version, kind, run="run", **metadata):
    pod = Pod(Metadata(owner_references=(OwnerReference(api_version, kind, run, run),), **metadata))
    return installed_plugins().hook.bide_claimant(pod=pod)


def of_argo(node, run="run"):
    annotations = {"workflows.argoproj.io/node-name": node}
    return claimant("argoproj.io/v1alpha1", "Workflow", run, annotations=annotations)


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        ("w[0].fan(0:a)", "w[0].fan(17:b (c))", True),
        ("w.fan(0:a)(0)", "w.fan(1:b)(3)", True),
        ("w.fan(0:a)[0].first", "w.fan(1:b)[1].second(2:c)", True),
        ("w[0].fan(0:a)", "w[0].single", False),
        ("w(0).fan(0:a)", "w(0).single(0)", False),
    ],
)
def test_an_argo_fan_out_is_one_claimant_with_all_that_runs_inside_it(one, other, shared):
    assert (of_argo(one) == of_argo(other)) == shared
    assert of_argo(one) != of_argo(one, "another run")


def test_only_an_item_of_a_fan_out_is_expected_to_have_siblings():
    def of_flyte(name, node):
        labels = {"execution-id": "run", "node-id": node}
        return claimant("flyte.lyft.com/v1alpha1", "flyteworkflow", name=name, labels=labels)

    assert of_argo("w[0].fan(0:a)").fans_out and of_flyte("run-n0-0-n3-0", "n3").fans_out
    assert not of_argo("w[0].single(1)").fans_out and not of_flyte("run-n3-1", "n3").fans_out


@pytest.mark.parametrize(("image", "awaits"), [("argoexec:v4", True), ("busybox", False)])
def test_the_pod_of_a_resource_template_waits_for_others(image, awaits):
    owner = OwnerReference("argoproj.io/v1alpha1", "Workflow", "run", "run")
    spec = PodSpec(
        containers=(Container("main", image),), init_containers=(Container("init", "argoexec:v4"),)
    )
    pod = Pod(Metadata(owner_references=(owner,)), spec)
    assert installed_plugins().hook.bide_claimant(pod=pod).awaits_others == awaits


def test_a_flyte_map_is_one_claimant():
    def of_flyte(node, task, run="run"):
        labels = {"execution-id": run, "node-id": node, "task-name": task}
        return claimant("flyte.lyft.com/v1alpha1", "flyteworkflow", run, labels=labels)

    assert of_flyte("n0", "map") == of_flyte("n1", "map")
    assert len({of_flyte("n0", "map"), of_flyte("n0", "one"), of_flyte("n0", "map", "other")}) == 3


def test_a_pod_that_a_step_has_another_operator_make_has_none():
    assert claimant("batch/v1", "Job", labels={"workflows.argoproj.io/workflow": "w"}) is None
