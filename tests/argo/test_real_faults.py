"""Platform faults, parallelism and quota on the real controller, at its default settings."""

import subprocess
from datetime import datetime

from bide import Policy
from tests.argo.helpers import call, dag, hardened, needs_lint, pod, steps, workflow
from tests.argo.runs import pod_nodes, submit_hardened, with_images, write

POLL = 10  # the controller's DEFAULT_REQUEUE_TIME


def attempts(run, template=None):
    return [(node["phase"], node.get("message", "")) for node in pod_nodes(run, template)]


def evict_when_running(argo, namespace, name, spared=()):
    """Evict the workflow's next pod once Argo has seen it run, and return its name."""

    def running():
        nodes = pod_nodes(argo.get(namespace, name))
        seen = {node["id"] for node in nodes if node["phase"] == "Running"}
        for each in argo.pods(namespace, name):
            meta = each["metadata"]
            if meta["annotations"]["workflows.argoproj.io/node-id"] in seen - set(spared):
                return meta
        return None

    meta = argo.lab.wait_for(running, 300, what="a running pod")
    argo.lab.api.evict(meta["name"], namespace)
    return meta["annotations"]["workflows.argoproj.io/node-id"]


def test_a_pod_evicted_three_times_succeeds_with_no_retries_declared(argo, lab):
    namespace, counter = argo.namespace(), lab.counter()
    script = f"{counter.command('run')}; [ -e /state/done ] || exec sleep 600"
    manifest = workflow(
        pod("work", script), volumes=[{"name": "s", "configMap": {"name": "s", "optional": True}}]
    )
    manifest["spec"]["templates"][0]["container"]["volumeMounts"] = [
        {"name": "s", "mountPath": "/state"}
    ]
    name = submit_hardened(argo, namespace, manifest)
    evicted = []
    for _ in range(3):
        evicted.append(evict_when_running(argo, namespace, name, evicted))
    state = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "s"},
        "data": {"done": ""},
    }
    lab.api.create(state, namespace)

    run = argo.wait(namespace, name)
    print(attempts(run))
    assert run["status"]["phase"] == "Succeeded"
    assert len(attempts(run)) == counter.counts["run"] == 4


def test_the_platforms_budget_runs_out(argo):
    namespace = argo.namespace()
    policy = Policy(resubmits=1, unknown_resubmits=1)
    name = submit_hardened(argo, namespace, workflow(pod("work", "exec sleep 600")), policy)
    evict_when_running(argo, namespace, name, [evict_when_running(argo, namespace, name)])
    run = argo.wait(namespace, name)
    assert run["status"]["phase"] in ("Error", "Failed")
    assert len(attempts(run)) == 2


def test_an_eviction_and_the_users_fault_share_one_counter(argo, lab):
    namespace = argo.namespace()
    script = "[ $(hostname) != $(cat /state/first || hostname) ] || exec sleep 600; exit 1"
    work = pod("work", script, retryStrategy={"limit": 2})
    work["container"]["volumeMounts"] = [{"name": "s", "mountPath": "/state"}]
    volumes = [{"name": "s", "configMap": {"name": "s", "optional": True}}]
    name = submit_hardened(
        argo, namespace, workflow(steps("main", call("work")), work, volumes=volumes)
    )
    evict_when_running(argo, namespace, name)
    state = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "s"},
        "data": {"first": "x"},
    }
    lab.api.create(state, namespace)
    assert attempts(argo.wait(namespace, name))[1:] == [("Failed", "main: Error (exit code 1)")] * 2


@needs_lint
def test_a_users_fault_runs_as_often_as_the_user_wrote_and_stays_in_sight(argo, lab):
    namespace = argo.namespace()
    forged = [
        "pod deleted",
        "x\nThe node was low on resource: memory. ",
        "main: Error (exit code 143)",
    ]
    two = {"limit": 2}
    cases = {
        "plain": (1, workflow(pod("work", "exit 1"))),
        "widened": (3, workflow(pod("work", "exit 1", retryStrategy=two))),
        "paused-for-milliseconds": (5, workflow(pod("work", "exit 1", retryStrategy={"limit": 4}))),
        "in-steps": (
            3,
            workflow(steps("main", call("work")), pod("work", "exit 1", retryStrategy=two)),
        ),
        "on-error": (
            1,
            workflow(pod("work", "exit 1", retryStrategy=two | {"retryPolicy": "OnError"})),
        ),
        **{
            f"forged-{n}": (
                1,
                workflow(pod("work", f"{write('/dev/termination-log', text)}; exit 1")),
            )
            for n, text in enumerate(forged)
        },
    }
    for name, (_, manifest) in cases.items():
        submit_hardened(argo, namespace, manifest | {"metadata": {"name": name}})
    for name, (times, _) in cases.items():
        run = argo.wait(namespace, name)
        assert (name, run["status"]["phase"], len(attempts(run))) == (name, "Failed", times)
        argv = ["argo", "--kubeconfig", lab.kubeconfig, "get", "-n", namespace, name]
        assert "main: Error (exit code 1)" in subprocess.check_output(argv, text=True)


def test_the_policy_reaches_the_pods_of_a_referenced_template(argo):
    namespace, policy = argo.namespace(), Policy(pull_grace="7m")
    submit_hardened(
        argo, namespace, workflow(pod("work"), kind="WorkflowTemplate", name="lib"), policy
    )
    step = {"name": "work", "templateRef": {"name": "lib", "template": "work"}}
    name = argo.submit(namespace, workflow(steps("main", step)))
    assert argo.wait(namespace, name)["status"]["phase"] == "Succeeded"
    (only,) = argo.pods(namespace, name)
    assert Policy.from_json(only["metadata"]["annotations"]["bide/policy"]) == policy


def test_a_memoized_step_still_hits_its_cache(argo):
    namespace = argo.namespace()
    memoize = {"key": namespace, "cache": {"configMap": {"name": "cache"}}}
    work = pod("work", "echo 1 > /tmp/p", gives=["p"], memoize=memoize)
    read = call("read", args={"x": "{{steps.again.outputs.parameters.p}}"})
    main = steps("main", call("work"), call("again", "work"), read)
    name = submit_hardened(argo, namespace, workflow(main, work, pod("read", takes=["x"])))
    run = argo.wait(namespace, name)
    assert run["status"]["phase"] == "Succeeded"
    assert [each["metadata"]["name"].split("-")[1] for each in argo.pods(namespace, name)] == [
        "read",
        "work",
    ]
    assert pod_nodes(run, "read")[0]["inputs"]["parameters"][0]["value"] == "1"


def moment(text):
    return datetime.fromisoformat(text).timestamp()


def test_a_chain_beside_a_fan_out_finishes_about_as_soon_as_alone(argo):
    chain = [call("first", "link"), call("second", "link", depends="first")]
    fan_out = call("a-fan-out", "item", withSequence={"count": "9"})
    templates = [pod("link", "sleep 1"), pod("item", "sleep 20")]

    def run(*tasks, harden):
        namespace = argo.namespace()
        manifest = with_images(workflow(dag("main", *tasks), *templates, parallelism=3))
        done = argo.wait(
            namespace, argo.submit(namespace, hardened(manifest)[0] if harden else manifest)
        )
        assert done["status"]["phase"] == "Succeeded"
        spans = [(moment(n["startedAt"]), moment(n["finishedAt"])) for n in pod_nodes(done)]
        peak = max(sum(start <= at < end for start, end in spans) for at, _ in spans)
        end = moment(pod_nodes(done, "link")[-1]["finishedAt"])
        return end - moment(done["status"]["startedAt"]), peak

    alone, _ = run(*chain, harden=False)
    beside, peak = run(fan_out, *chain, harden=True)
    starved, _ = run(fan_out, *chain, harden=False)
    print(f"chain: alone {alone} s, hardened {beside} s (peak {peak} pods), as written {starved} s")
    assert beside <= 1.2 * alone + POLL < starved
    assert peak == 4
