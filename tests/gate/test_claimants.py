"""Which of an engine's pods share a turn."""

import pytest

from bide.plugins import installed_plugins
from bide.verdicts.objects import Metadata, OwnerReference, Pod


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


def test_a_flyte_map_is_one_claimant():
    def of_flyte(node, task, run="run"):
        labels = {"execution-id": run, "node-id": node, "task-name": task}
        return claimant("flyte.lyft.com/v1alpha1", "flyteworkflow", run, labels=labels)

    assert of_flyte("n0", "map") == of_flyte("n1", "map")
    assert len({of_flyte("n0", "map"), of_flyte("n0", "one"), of_flyte("n0", "map", "other")}) == 3


def test_a_pod_that_a_step_has_another_operator_make_has_none():
    assert claimant("batch/v1", "Job", labels={"workflows.argoproj.io/workflow": "w"}) is None
