"""The Watcher beside its runs' objects, on a real API server. The test plays the engines."""

import time
import uuid

import pytest
import yaml

from bide.sandbox import Sandbox
from tests.builders import IMAGE, running, stamp, waiting
from tests.conftest import api_of
from tests.deploy.helpers import as_account, kubectl, objects, printed
from tests.faults.proxy import Proxy
from tests.flyte.executions import DEFINITION, execution
from tests.lab.argo import definition
from tests.lab.waiting import wait_for
from tests.serving import Serve, mark
from tests.stage import OWNERS, THROTTLED, Stage

ARGO = "workflows.argoproj.io"
BACK_OFF = waiting("ImagePullBackOff", f'Back-off pulling image "{IMAGE}": pull QPS exceeded')
STUCK = waiting("CreateContainerError", "context deadline exceeded")


@pytest.fixture(scope="module")
def bare_sandbox():
    """Its own, as the garbage collector would take the pods of every other test's stage."""
    with Sandbox(simulate=False, cpu=10_000, memory="100Ti", pods=100_000) as cluster:
        api = api_of(cluster)
        api.create(DEFINITION)
        api.create(definition("Workflow"))
        wait_for(lambda: api.serves("workflows") and api.serves("flyteworkflows"))
        yield cluster


@pytest.fixture(scope="module")
def api(bare_sandbox):
    return api_of(bare_sandbox)


class Run:
    """A run called `run`, and its pods."""

    def __init__(self, stage, engine, **fields):
        self.stage, self.engine = stage, engine
        version, self.kind = OWNERS[engine]
        head = {"apiVersion": version, "kind": self.kind, "metadata": {"name": "run"}}
        self.uid = stage.api.create(fields | head, stage.name)["metadata"]["uid"]

    def pod(self, name, *statuses, labels=None, annotations=None, **options):
        labels = {"execution-id": "run", "node-id": "n0"} if self.engine == "flyte" else labels
        meta = {"labels": labels, "annotations": {f"{ARGO}/node-id": name} | (annotations or {})}
        options = {"engine": self.engine, "run": self.uid, "meta": meta} | options
        return self.stage.pod(name, *statuses, **options)

    def change(self, **fields):
        self.stage.api.patch(self.kind, "run", self.stage.name, fields)

    def end(self):
        self.change(status={"phase": "Failed"}, metadata={"labels": {f"{ARGO}/completed": "true"}})


def until(holds):
    return wait_for(holds, 30, interval=0.05)


def going(stage):
    pods = stage.api.list("pods", stage.name)
    return {pod["metadata"]["name"] for pod in pods if "deletionTimestamp" in pod["metadata"]}


@pytest.mark.soak
def test_a_pod_is_replaced_only_on_its_last_attempt_while_a_system_retry_remains(stage, serve):
    # By node: the attempts that it is allowed, has had, and has lost to the system.
    nodes = {
        "only": (1, 0, 0),
        "last": (3, 4, 2),
        "retried": (3, 2, 1),
        "drained": (1, 3, 3),
        "early": (1, 0, 0),
        "tries": (1, 0, 0),
        "worked": (1, 0, 0),
    }
    run = Run(stage, "flyte", **execution(nodes))
    primary = {"primary_container_name": "main"}
    with serve():
        for name in ("only-0", "last-4", "retried-2", "drained-3", "unknown-0"):
            run.pod(f"run-{name}", THROTTLED, unready_for=150)
        run.pod("run-early-0", THROTTLED, unready_for=60)
        run.pod("run-tries-0", BACK_OFF, unready_for=146)  # the kubelet may try once more
        run.pod("run-worked-0", running("side"), THROTTLED, unready_for=150, annotations=primary)
        until(lambda: len(going(stage)) >= 2)
        retried, early, _ = map(stage.marked, ("run-retried-2", "run-early-0", "run-worked-0"))

        assert going(stage) == {"run-only-0", "run-last-4"}
        until(lambda: stage.is_going("run-tries-0"))

    unready = stage.get("run-retried-2")["status"]["conditions"][0]["lastTransitionTime"]
    assert (stamp(retried["engine_deadline"] - 180), retried["hands_off"]) == (unready, "")
    assert early["engine_deadline"] is None and "to be replaced" in early["hands_off"]
    assert not [e for e in stage.events("BideWait") if "Waiting until" in e["message"]]


@pytest.mark.parametrize(
    "config",
    [
        "propeller: {node-config: {ignore-retry-cause: true}}",
        "propeller: {node-config: {default-max-attempts: 2}}",
        "propeller: {node-config: {max-node-retries-system-failures: 0}}",
        "plugins: {k8s: {image-pull-backoff-grace-period: 1h}}",
    ],
)
def test_flytes_pod_is_not_replaced_where_that_buys_nothing(stage, serve, tmp_path, config):
    (tmp_path / "flyte.yaml").write_text(config)
    run = Run(stage, "flyte", **execution({"n0": (1, 0, 0)}))
    with serve(f"--flyte-config={tmp_path / 'flyte.yaml'}"):
        run.pod("run-n0-0", THROTTLED, unready_for=150)
        hands_off = stage.marked("run-n0-0")["hands_off"]

    assert not hands_off and not going(stage)


def test_a_pod_on_a_slow_node_costs_a_users_retry_and_then_a_system_retry(stage, serve):
    run = Run(stage, "flyte", **execution({"first": (2, 0, 0), "last": (2, 1, 0)}))
    creating = waiting("ContainerCreating")
    with serve("--set=config_grace=0s", "--set=start_wait=4s"):
        for name in ("run-first-0", "run-last-1"):
            uid = run.pod(name, creating)
            subject = {"kind": "Pod", "namespace": stage.name, "name": name, "uid": uid}
            told = {"reason": "FailedCreatePodSandBox", "message": "no addresses"}
            event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": name}}
            stage.api.create(event | told | {"involvedObject": subject}, stage.name)
        until(lambda: going(stage))
        until(lambda: "ImagePullBackOff" in str(stage.get("run-first-0")["status"]))

    assert going(stage) == {"run-last-1"}
    assert stage.get("run-first-0")["spec"]["containers"][0]["image"] == IMAGE


def test_a_nodes_fault_that_flyte_would_make_final_costs_a_system_retry(stage, serve):
    broken = waiting("CreateContainerError", "unresolvable CDI devices")
    nodes = dict.fromkeys(("late", "early", "broken"), (2, 0, 0))
    run = Run(stage, "flyte", **execution(nodes))
    with serve("--set=fail_grace=0s"):
        run.pod("run-early-0", STUCK, unready_for=60)
        run.pod("run-unknown-0", STUCK, unready_for=175)
        run.pod("run-late-0", STUCK, unready_for=175)
        run.pod("run-broken-0", broken)
        until(lambda: len(going(stage)) == 2)
        stage.marked("run-early-0"), stage.marked("run-unknown-0")

    assert going(stage) == {"run-late-0", "run-broken-0"}


def test_only_the_engines_own_unstarted_pods_go_when_a_run_ends(stage, serve):
    run = Run(stage, "argo", status={"phase": "Running"})
    with serve():
        run.pod("throttled", THROTTLED)
        run.pod("silent")
        run.pod("helped", running("wait"), THROTTLED)
        run.pod("started", running())
        run.pod("ignored", THROTTLED, annotations={"bide/ignore": "true"})
        run.pod("collector", THROTTLED, labels={f"{ARGO}/component": "artifact-gc"})
        stage.pod("made-by-a-step", THROTTLED, run=run.uid)
        stage.marked("throttled")
        assert not going(stage)
        run.end()
        until(lambda: len(going(stage)) >= 3)
        stage.pod("last", THROTTLED, run=run.uid)
        stage.marked("last")

    assert going(stage) == {"throttled", "silent", "helped"}


def test_a_retried_workflows_pods_stay_though_the_cap_delayed_their_predecessors(stage, serve):
    run = Run(stage, "argo", status={"phase": "Running"})
    run.end()
    with serve("--actions-per-minute=2"):
        for number in range(4):
            run.pod(f"old-{number}", THROTTLED)
        until(lambda: len(going(stage)) == 2 and stage.events("BideCapped"))
        run.change(status={"phase": "Running"}, metadata={"labels": None})
        run.pod("new", THROTTLED)
        stage.marked("new")
        run.pod("typo", waiting("InvalidImageName", "invalid reference format"))
        until(lambda: stage.is_ended("typo"))  # the leftovers have not used up its turn

    assert len(going(stage)) == 2 and "new" not in going(stage)


def test_an_observer_only_says_what_it_would_remove_and_replace(api, stage, serve):
    run = Run(stage, "flyte", **execution({"n0": (2, 1, 0)}))
    run.pod("run-n0-0", THROTTLED)
    run.pod("run-n0-1", THROTTLED, unready_for=150)
    before = api.list("pods", stage.name)
    with serve("--observe"):
        stage.event("BideWouldDelete", "run-n0-0")
        stage.event("BideWouldReplace", "run-n0-1")

    assert api.list("pods", stage.name) == before


def test_a_forged_owner_or_a_garbled_run_harms_no_other_pod(bare_sandbox, stage, tmp_path):
    def owned_by(name, uid):
        version, kind = OWNERS["argo"]
        owner = {"apiVersion": version, "kind": kind, "name": name, "uid": uid}
        return {"ownerReferences": [owner], "annotations": {f"{ARGO}/node-id": "n"}}

    run = Run(stage, "argo", status={"phase": "Running"})
    garbled = Run(stage, "flyte", status={"phase": "late", "nodeStatus": [1]})
    with Proxy(bare_sandbox, tmp_path) as proxy, Serve(proxy.kubeconfig, stage.name):
        stage.pod("misnamed", THROTTLED, meta=owned_by("other", run.uid))
        stage.pod("escaping", THROTTLED, meta=owned_by("../../default/workflows/x", run.uid))
        stage.pod("orphan", THROTTLED, meta=owned_by("run", str(uuid.uuid4())))
        run.pod("honest", THROTTLED)
        garbled.pod("run-n0-0", THROTTLED, unready_for=150)
        until(lambda: stage.is_going("orphan"))
        stage.marked("honest")
        stage.marked("run-n0-0")

    assert not going(stage) & {"honest", "run-n0-0"}
    assert not [call for call in proxy.calls if "default" in call.path]


def test_a_waiting_pod_that_gets_another_owner_goes_by_that_run(api, stage, serve):
    run = Run(stage, "argo", status={"phase": "Running"})
    version, kind = OWNERS["argo"]
    head = {"apiVersion": version, "kind": kind}
    other = api.create(head | {"metadata": {"name": "other"}}, stage.name)["metadata"]
    owner = head | {"name": "other", "uid": other["uid"], "controller": True}
    with serve():
        for name in ("adopted", "left"):
            run.pod(name, THROTTLED)
            stage.marked(name)
        api.patch("pods", "adopted", stage.name, {"metadata": {"ownerReferences": [owner]}})
        run.pod("later", THROTTLED)
        stage.marked("later")  # so the Watcher has seen the new owner
        run.end()
        until(lambda: stage.is_going("left") and stage.is_going("later"))
        assert not stage.is_going("adopted")

        api.delete(kind, "other", stage.name)
        until(lambda: stage.is_going("adopted"))


def test_no_run_is_watched_or_read_while_no_pod_waits(bare_sandbox, stage, tmp_path):
    run = Run(stage, "argo", status={"phase": "Running"})
    run.pod("p", running())
    flags = ["--no-argo-claims"]  # that controller watches the Pending workflows
    with Proxy(bare_sandbox, tmp_path) as proxy, Serve(proxy.kubeconfig, stage.name, flags=flags):
        time.sleep(3.5)
        assert not [call for call in proxy.calls if "workflows" in call.path]
        began = time.monotonic()
        for number in range(20):
            run.pod(f"p{number}", THROTTLED)
        stage.marked("p19")
        reads = [call for call in proxy.calls if call.path.endswith("/workflows/run")]

    assert 1 <= len(reads) <= 1 + time.monotonic() - began
    assert not [call for call in proxy.calls if "flyteworkflows" in call.path]


def grant(sandbox, stage, home, *, runs):
    """Give bide its roles, with or without the one that the first release did not have."""
    text = printed("-n", stage.name, f"--bide-namespace={home}")
    kinds = objects(text, "ServiceAccount", "Role", "RoleBinding")
    given = [each for each in kinds if runs or not each["metadata"]["name"].endswith("-runs")]
    kubectl(sandbox, "apply", text=yaml.safe_dump_all(given))


@pytest.mark.soak
def test_a_pod_that_came_while_runs_could_not_be_read_goes_once_they_can(
    bare_sandbox, api, tmp_path
):
    stage, home = Stage(api), Stage(api).name
    grant(bare_sandbox, stage, home, runs=False)
    run = Run(stage, "argo", status={"phase": "Running"})
    with Serve(as_account(bare_sandbox, api, home, tmp_path), stage.name):
        run.pod("first", THROTTLED)
        stage.marked("first")  # by now the watch has been refused
        api.delete("pods", "first", stage.name)
        run.pod("second", THROTTLED)
        stage.marked("second")
        run.end()
        assert not stage.is_going("second")

        grant(bare_sandbox, stage, home, runs=True)
        until(lambda: stage.is_going("second"))


@pytest.mark.soak
def test_with_the_first_releases_roles_it_serves_and_says_once_what_it_lacks(
    bare_sandbox, api, tmp_path
):
    stage, home = Stage(api), Stage(api).name
    grant(bare_sandbox, stage, home, runs=False)
    run = Run(stage, "flyte", **execution({"n0": (1, 0, 0)}))
    with Serve(as_account(bare_sandbox, api, home, tmp_path), stage.name) as server:
        run.pod("run-n0-0", THROTTLED, unready_for=150)
        run.pod("run-n1-0", waiting("InvalidImageName", "invalid reference format"))
        stage.event("BideEnded", "run-n1-0")

        assert stage.marked("run-n0-0")["engine_deadline"]
        assert not stage.is_going("run-n0-0")

    [line] = [line for line in server.lines if "flyteworkflows" in line]
    assert "missing permissions: get flyteworkflows" in line and "no Flyte pod is replaced" in line
    assert mark(stage.get("run-n0-0"))["ended_at"] is None
