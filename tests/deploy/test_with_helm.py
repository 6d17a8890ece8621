"""The way in that the README shows, on a real kubelet: install the chart, label, run, uninstall."""

import pytest

from tests.argo.helpers import pod, workflow
from tests.argo.runs import with_images
from tests.deploy.helpers import CHART, helm
from tests.deploy.installed import Installed, push_image
from tests.flyte.test_watcher import WORKFLOWS as NATIVE
from tests.lab.services import services
from tests.lab.waiting import wait_for
from tests.mutator.helpers import note, protect
from tests.serving import PodLog, bide_events

HOME = "by-helm"


@pytest.mark.timeout(1200)
def test_it_protects_both_engines_and_leaves_no_pod_waiting_when_it_goes(lab, argo, flyte):
    def run_helm(*words):
        lab.run([helm(), *words, f"--namespace={HOME}", "--wait=legacy"], timeout=600)

    values = [f"--set=image={push_image(lab)}", "--set=webhook.port=10250", "--set=replicas=1"]
    with services(lab):
        run_helm("install", "bide", CHART, "--create-namespace", *values)
        try:
            installed = Installed(lab, "-A", home=HOME, replicas=1)
            wait_for(lambda: installed.total("bide_webhook_reached"), interval=1)
            run_helm("upgrade", "bide", CHART, *values)
            on_argo, on_flyte = (protect(lab.api, each.namespace()) for each in (argo, flyte))
            name = argo.submit(on_argo, with_images(workflow(pod("work"))))
            registry, log = lab.throttled_registry(), PodLog(lab.api, on_flyte)
            env = {"IMAGE": registry.image(flyte.image)}
            execution = flyte.run(NATIVE, "only_once", namespace=on_flyte, env=env)
            wait_for(lambda: bide_events(lab.api, on_flyte, "BideWait"))
            run = argo.wait(on_argo, name)
            complaints = [line for line in installed.log() if line["level"] != "info"]
        finally:
            run_helm("uninstall", "bide")

    with log:
        registry.open()
        assert execution.wait() == "SUCCEEDED", execution.error()
    for namespace in (on_argo, on_flyte):
        protect(lab.api, namespace, None)
    assert complaints == []
    assert (run["status"]["phase"], note(run)["changed"]) == ("Succeeded", ["retries for work"])
    assert ["initContainers" in each["spec"] for each in log.pods()] == [True, False]
    for kind in ("mutatingwebhookconfigurations", "clusterroles", "validatingadmissionpolicies"):
        assert lab.api.list(kind, labels=f"app.kubernetes.io/instance={HOME}") == []
