"""What `bide check` says of a workflow, against what Argo's real controller does with it."""

from bide.check import check
from tests.argo.helpers import call, dag, pod, workflow
from tests.argo.runs import pod_nodes, submit_hardened, with_images
from tests.check.helpers import RETRIED, create, found, save
from tests.lab.waiting import wait_for


def test_argo_rejects_a_parallelism_on_what_is_no_steps_or_dag(argo):
    namespace = argo.namespace()
    pause = {"name": "unused", "suspend": {}, "parallelism": 2}
    for manifest in (
        workflow(pod("work", parallelism=2), name="container", **RETRIED),
        workflow(pod("work"), pause, name="uncalled", **RETRIED),
    ):
        run = argo.wait(namespace, argo.submit(namespace, with_images(manifest)), 60)

        assert "parallelism is only valid for steps and dag" in run["status"]["message"]
        assert [each.code for each in check(manifest).findings] == ["invalid"]


def test_a_loop_that_takes_every_permit_holds_up_a_step_and_the_fix_frees_it(argo, lab, tmp_path):
    lock = {"semaphores": [{"configMapKeyRef": {"name": "limits", "key": "pods"}}]}
    loop = call("shards", "hold", withSequence={"count": "4"})
    others = call("prepare"), call("report", depends="prepare")
    leaves = (
        pod("hold", "sleep 3600", synchronization=lock),
        {"name": "prepare", "suspend": {"duration": "5"}},
        pod("report", synchronization=lock),
    )
    starved = workflow(dag("main", loop, *others), *leaves, **RETRIED)
    inner = dag("narrow", loop, parallelism=1)
    mended = workflow(dag("main", call("narrow"), *others), inner, *leaves, **RETRIED)
    spaces = argo.namespace(), argo.namespace()
    for namespace, manifest in zip(spaces, (starved, mended), strict=True):
        create(lab.api, namespace, "ConfigMap", "limits", data={"pods": "2"})
        argo.submit(namespace, with_images(manifest))

    def phases(namespace):
        return [node["phase"] for node in pod_nodes(argo.get(namespace, "test"), "report")]

    wait_for(lambda: phases(spaces[1]) == ["Succeeded"], 150)
    nodes = argo.get(spaces[0], "test")["status"]["nodes"].values()
    [waiting] = [node for node in nodes if node["displayName"] == "report"]
    assert "Waiting for" in waiting["message"] and "Lock status: 0/2" in waiting["message"]
    for namespace, manifest, expected in zip(
        spaces, (starved, mended), ([("starves", "main.shards")], []), strict=True
    ):
        report = check(save(tmp_path, manifest), namespace=namespace, kubeconfig=lab.kubeconfig)
        assert found(report) == expected
        lab.api.delete("workflows", "test", namespace)


def test_a_step_that_only_gets_survives_an_eviction_once_it_is_hardened(argo, lab):
    namespace = argo.namespace()
    create(lab.api, namespace, "ConfigMap", "awaited", data={"state": "busy"})
    resource = {
        "action": "get",
        "successCondition": "data.state == ready",
        "manifest": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: awaited}\n",
    }
    argo.submit(namespace, workflow({"name": "await", "resource": resource}, name="alone"))
    submit_hardened(argo, namespace, workflow({"name": "await", "resource": resource}))

    def both_run():
        nodes = (node for run in ("alone", "test") for node in pod_nodes(argo.get(namespace, run)))
        return [node["phase"] for node in nodes] == ["Running"] * 2

    wait_for(both_run, 150)
    for name in ("alone", "test"):
        lab.api.evict(argo.pods(namespace, name)[0]["metadata"]["name"], namespace)
    alone = argo.wait(namespace, "alone", 120)
    lab.api.patch("configmaps", "awaited", namespace, {"data": {"state": "ready"}})
    run = argo.wait(namespace, "test", 150)

    print([node.get("message") for each in (alone, run) for node in pod_nodes(each)])
    assert alone["status"]["phase"] in ("Failed", "Error")
    assert (run["status"]["phase"], len(pod_nodes(run))) == ("Succeeded", 2)
