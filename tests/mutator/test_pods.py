"""What the Mutator makes of Flyte's new pods, and how they are released, on a real API server."""

import msgspec
import pytest

from bide.capacity.charge import charge_of
from bide.verdicts.objects import PodSpec
from tests.builders import waiting
from tests.lab.waiting import wait_for
from tests.mutator.helpers import RESTRICTED, dry_run, flyte_pod, mutating, note, protect, report
from tests.stage import MISSING

SMALL = {"cpu": "100m", "memory": "64Mi"}
SIDECAR = {"name": "proxy", "image": "proxy", "resources": {"requests": SMALL, "limits": SMALL}}


def made(team, manifest):
    return dry_run(team.api, team.name, manifest)


def test_a_copy_of_the_container_makes_the_pull_last_among_the_init_containers(team):
    secret = {"envFrom": [{"secretRef": {"name": "late"}}], "workingDir": "/work"}
    manifest = flyte_pod(spec={"initContainers": [SIDECAR]}, ports=[{"containerPort": 1}], **secret)

    stored = made(team, manifest)

    [main], (first, pull) = stored["spec"]["containers"], stored["spec"]["initContainers"]
    assert (first["name"], pull["name"]) == ("proxy", "bide-pull")
    assert (pull["imagePullPolicy"], main["imagePullPolicy"]) == ("Always", "IfNotPresent")
    assert pull["args"] == ["pyflyte-fast-execute", "--help"]
    assert "command" not in pull and "ports" not in pull
    for field in ("image", "env", "envFrom", "workingDir", "volumeMounts"):
        assert pull[field] == main[field]
    assert stored["metadata"]["labels"]["bide/waits-for"] == "default"
    assert note(stored)["changed"] == ["the init container bide-pull makes the task's pull"]


@pytest.mark.parametrize(
    ("resources", "inits", "service"),
    [
        ({}, [], "BestEffort"),
        ({"requests": SMALL}, [], "Burstable"),
        ({"limits": SMALL | {"example.com/gpu": "1"}}, [], "Guaranteed"),
        ({"limits": SMALL}, [SIDECAR | {"restartPolicy": "Always"}], "Guaranteed"),
        ({"requests": {"cpu": "10m"}}, [SIDECAR], "Burstable"),
    ],
)
def test_it_keeps_its_charge_and_its_class_of_service(team, resources, inits, service):
    def facts(**metadata):
        manifest = flyte_pod(metadata=metadata, spec={"initContainers": inits}, resources=resources)
        stored = made(team, manifest)
        charge = charge_of(msgspec.convert(stored["spec"], PodSpec))
        return bool(note(stored)), charge, stored["status"]["qosClass"]

    _, charge, _ = alone = facts(annotations={"bide/ignore": "true"})

    assert (alone, facts()) == ((False, charge, service), (True, charge, service))


def test_it_passes_restricted_pod_security(team):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    team.api.patch("namespaces", team.name, None, {"metadata": {"labels": labels}})
    own = RESTRICTED | {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}

    def is_refused():
        try:
            return not made(team, flyte_pod())
        except OSError as error:
            return "violates PodSecurity" in str(error)

    wait_for(is_refused)
    assert note(made(team, flyte_pod(securityContext=own)))["changed"]


def test_a_second_call_follows_what_other_webhooks_did_in_between(team):
    def again(edit):
        once = made(team, flyte_pod())
        edit(once["spec"])
        metadata = {key: once["metadata"][key] for key in ("labels", "annotations")}
        return once, made(team, flyte_pod(metadata=metadata) | {"spec": once["spec"]})

    once, twice = again(lambda spec: None)
    assert twice["spec"] == once["spec"]

    _, mirrored = again(lambda spec: spec["containers"][0].update(image="mirror/app:latest"))
    [pull] = mirrored["spec"]["initContainers"]
    assert (pull["image"], pull["imagePullPolicy"]) == ("mirror/app:latest", "Always")

    _, meshed = again(lambda spec: spec["containers"].insert(0, SIDECAR))
    assert "initContainers" not in meshed["spec"]
    assert meshed["spec"]["containers"][1]["imagePullPolicy"] == "Always"
    assert "bide/waits-for" not in meshed["metadata"]["labels"]


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (flyte_pod(command=["/bin/train"], args=[]), "knows no command"),
        (flyte_pod(args=[]), "knows no command"),
        (flyte_pod(command=["sh", "-c"], args=["pyflyte-execute"]), "knows no command"),
        (flyte_pod(imagePullPolicy="Never"), "never pulled"),
        (flyte_pod(spec={"initContainers": [SIDECAR | {"name": "bide-pull"}]}), "of its own"),
        (flyte_pod(env=[{"name": "A", "value": "x" * 40_000}]), "would be above 64 KiB"),
        (flyte_pod(metadata={"ownerReferences": []}), None),
        (flyte_pod(metadata={"annotations": {"bide/harden": "false"}}), None),
        (flyte_pod(metadata={"labels": {"execution-id": "e1", "bide/attempt": "a"}}), None),
    ],
    ids=range(9),
)
def test_a_pod_is_left_to_the_watcher_where_bide_cannot_be_sure(team, manifest, words):
    stored = made(team, manifest)

    assert len(stored["spec"].get("initContainers", ())) == len(
        manifest["spec"].get("initContainers", ())
    )
    assert "bide/waits-for" not in stored["metadata"]["labels"]
    assert words in note(stored)["left"][0] if words else note(stored) is None


@pytest.mark.soak
def test_under_always_pull_images_the_pod_is_as_it_would_be_without_bide(make_lab):
    lab = make_lab()
    lab.stop_api_server()
    lab.start_api_server(enable_admission_plugins="AlwaysPullImages")
    with mutating(lab):
        namespace = protect(lab.api, lab.namespace())
        stored = dry_run(lab.api, namespace, flyte_pod(image=lab.busybox))

    assert "initContainers" not in stored["spec"]
    assert stored["spec"]["containers"][0]["imagePullPolicy"] == "Always"
    assert "has every container pull its image" in note(stored)["left"][0]


def held(api, namespace, name, state):
    """Create a pod that the Mutator changes, and report this state of bide's container."""
    manifest = flyte_pod(name, spec={"nodeName": "node1", "terminationGracePeriodSeconds": 0})
    assert note(api.create(manifest, namespace))["changed"]
    report(api, namespace, name, state)


def test_when_the_label_goes_each_stuck_pod_is_released_and_no_other(team):
    api, starting = team.api, waiting("PodInitializing", "")

    def names():
        return {pod["metadata"]["name"] for pod in api.list("pods", team.name)}

    held(api, team.name, "stuck", MISSING)
    held(api, team.name, "later", starting)
    held(api, team.name, "past", {"state": {"terminated": {"exitCode": 0}}})
    protect(api, team.name, None)

    wait_for(lambda: "stuck" not in names())
    assert names() == {"later", "past"}
    report(api, team.name, "later", MISSING)
    wait_for(lambda: names() == {"past"})
