"""Steps of which one container can never start, on Argo's real controller, with bide and alone."""

import pytest

from tests.argo.test_watcher import duration, single, step
from tests.serving import Serve


def shapes(lab, counter, where):
    def member(name, image=lab.busybox, script="true", **fields):
        return {"name": name, "image": image, "command": ["sh", "-c", script]} | fields

    typo = member("typo", lab.missing_image())
    work = f"sleep 15; {counter.command(f'{where}-set')}"
    members = [typo, member("free", script=work), member("main", dependencies=["typo"])]
    return {
        "sidecar": step(lab.busybox, counter.command(f"{where}-sidecar"), sidecars=[typo]),
        "crash": step(lab.busybox, "exit 3", sidecars=[typo, member("db", script="sleep 900")]),
        "set": {"name": "step", "containerSet": {"containers": members}},
    }


@pytest.fixture(scope="module")
def runs(lab, argo):
    served, alone, counter = argo.namespace(), argo.namespace(), lab.counter()
    with Serve(lab.kubeconfig, served, flags=["--set=fail_grace=5s"]):
        names = {
            where: {
                shape: argo.submit(where, single(template))
                for shape, template in shapes(lab, counter, where).items()
            }
            for where in (served, alone)
        }
        ended = {shape: argo.wait(served, name) for shape, name in names[served].items()}
    others = {shape: argo.get(alone, name) for shape, name in names[alone].items()}
    lab.api.delete("namespaces", alone)
    return ended, others, {key.removeprefix(f"{served}-"): n for key, n in counter.counts.items()}


@pytest.mark.parametrize(
    ("shape", "cause"),
    [("sidecar", "image-missing"), ("set", "image-missing"), ("crash", "exited")],
)
def test_the_step_ends_with_the_cause_and_hangs_without_bide(runs, shape, cause):
    ended, others, _ = runs
    [node] = [n for n in ended[shape]["status"]["nodes"].values() if n["type"] == "Pod"]

    assert ended[shape]["status"]["phase"] == "Failed"
    assert node["message"].startswith(f"bide: {cause}: ")
    assert duration(ended[shape]) < 120
    assert others[shape]["status"]["phase"] == "Running"


def test_work_that_was_under_way_is_not_cut_short(runs):
    counts = runs[2]

    assert (counts["sidecar"], counts["set"]) == (1, 1)
