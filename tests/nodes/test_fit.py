"""Whether a pod could fit a node: the words, the doubts, the cost, and the scheduler's answer."""

import itertools
import random
import time
import tracemalloc

import msgspec
import pytest

from bide.capacity.nodes import GivenNodes, Nodes, question_of
from bide.kube.cache import PODS
from bide.kube.view import pack
from bide.verdicts.diagnosis import NodeFacts, Observation
from bide.verdicts.objects import Node, Pod
from tests.builders import T0, pod, running, stamp, unschedulable
from tests.lab.waiting import wait_for
from tests.nodes.helpers import GPU, asks, container, node, requires, rule, taint

REFUSED = "0/2 nodes are available: 2 Insufficient cpu."


def read(*nodes):
    return [msgspec.convert(each, Node) for each in nodes]


def refused(spec):
    return msgspec.convert(unschedulable(REFUSED, spec=asks() | spec), Pod)


def terminating(due=T0):
    return msgspec.convert(pod(running(), meta={"deletionTimestamp": stamp(due)}), Pod)


def facts(spec, *nodes):
    return Nodes(read(*nodes)).facts(refused(spec), T0)


@pytest.mark.parametrize(
    ("spec", "misfit"),
    [
        (asks(cpu="128"), "it asks for 128 cpu, and the largest node that it may use has 16"),
        (asks(memory="1Ti"), "1Ti memory, and the largest node that it may use has 62518Mi"),
        (asks(**{GPU: "1"}), f"it asks for 1 {GPU}, and no node that it may use has any"),
        (asks(cpu="8", memory="9Gi"), "8 cpu and 9Gi memory, and no node that it may use has all"),
        ({"nodeSelector": {"pool": "gpus"}}, "no node matches its node selector (pool=gpus)"),
        (requires([rule("pool", "In", "a", "b")]), "its node affinity (pool In a,b)"),
        ({"nodeSelector": {"pool": "gpu"}}, "it does not tolerate (gpu=yes:NoSchedule)"),
    ],
)
def test_a_misfit_gives_the_numbers(spec, misfit):
    gpu = node("c", {"pool": "gpu"}, [taint("gpu", "yes")], cpu="96", **{GPU: "8"})
    found = facts(spec, node("a", cpu="16"), node("b", memory="64019432Ki"), gpu)

    assert found.could_fit is False
    assert misfit in found.misfit


@pytest.mark.parametrize(
    "key",
    [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unschedulable",
        "node.kubernetes.io/disk-pressure",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "ToBeDeletedByClusterAutoscaler",
        "startup-taint.cluster-autoscaler.kubernetes.io/drivers",
        "karpenter.sh/unregistered",
        "node.cilium.io/agent-not-ready",
        "efs.csi.aws.com/agent-not-ready",
    ],
)
def test_a_taint_that_passes_rules_no_node_out(key):
    assert facts({}, node("a", taints=[taint(key, effect="NoExecute")])).could_fit


def test_devices_that_are_unhealthy_count():
    sick = node("a", **{GPU: "8"})
    sick["status"]["allocatable"] = sick["status"]["capacity"] | {GPU: "7"}

    assert facts(asks(**{GPU: "8"}), sick).could_fit


BESIDE = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{}]}}
DOUBTS = {
    "a node has yet to report": (asks(cpu="128"), node("a") | {"status": {}}),
    "a device plugin is restarting": (asks(**{GPU: "1"}), node("a", **{GPU: "0"})),
    "another scheduler counts": (asks(**{GPU: "1"}) | {"schedulerName": "volcano"}, node("a")),
    "a volume may be elsewhere": ({"volumes": [{"persistentVolumeClaim": {}}]}, node("a")),
    "another pod may be missing": ({"affinity": BESIDE}, node("a")),
    "an amount cannot be read": (asks(cpu="many"), node("a")),
    "the pod is gated": ({"schedulingGates": [{"name": "kueue"}]}, node("a")),
    "the terms are endless": (requires(*[[rule("a", "Exists")]] * 2000), node("a")),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_in_doubt_nothing_is_said(doubt):
    assert facts(*DOUBTS[doubt]) == NodeFacts()


@pytest.mark.parametrize(
    ("nodes", "since"),
    [
        ([node("node1", ready="Unknown", since=T0 - 400)], T0 - 400),
        ([node("node1", ready="False", since=T0 - 400)], None),
        ([node("node1") | {"status": {}}], None),
        ([node("other")], T0),
    ],
)
def test_a_node_is_dead_if_it_is_silent_or_gone(nodes, since):
    assert Nodes(read(*nodes)).facts(terminating(), T0 + 1).dead_since == since


def test_a_pod_on_a_node_asks_nothing_until_it_is_overdue():
    assert question_of(msgspec.convert(pod(running()), Pod), T0) is None
    assert question_of(terminating(), T0 - 1) is None


def test_some_of_the_nodes_prove_a_fit_but_no_misfit_and_no_death():
    def said(subject, *nodes):
        return GivenNodes(read(*nodes), T0).inform(Observation(subject)).nodes

    assert said(refused(asks(cpu="1")), node("a")).could_fit
    assert said(refused(asks(cpu="9")), node("a")) == NodeFacts()
    assert said(refused(asks(cpu="9")), node("a"), node("b")).could_fit is False
    assert said(terminating(), node("a")) == NodeFacts()
    assert said(terminating(), node("node1", ready="Unknown", since=T0)).dead_since == T0


def test_an_answer_follows_the_nodes_and_a_heartbeat_is_no_change():
    nodes, large = Nodes(read(node("a"))), refused(asks(cpu="9"))
    answers = [nodes.facts(large, T0).could_fit]
    changes = [nodes.put(each) for each in read(node("a", since=T0), node("a", cpu="9"))]
    answers.append(nodes.facts(large, T0).could_fit)
    nodes.remove("a")

    assert (answers, changes) == ([False, True], [False, True])
    assert nodes.facts(large, T0).misfit == "the cluster has no node"


def test_the_cache_keeps_only_the_tolerations_that_can_matter():
    defaults = [{"key": f"node.kubernetes.io/{key}"} for key in ("not-ready", "unreachable")]
    tolerant = {"tolerations": [*defaults, {"key": "gpu"}]}
    bound, plain = (msgspec.convert(pod(running(), spec=spec), Pod) for spec in (tolerant, {}))
    PODS.trim(bound)
    PODS.trim(unbound := refused(tolerant))

    assert pack(bound) == pack(plain)
    assert [each.key for each in unbound.spec.tolerations] == ["gpu"]


def test_five_thousand_nodes_take_little_room_and_time():
    def fleet():
        labels = {f"example.com/label-{n}": f"value-{n}" for n in range(30)}
        for n in range(5000):
            written = node(f"ip-10-0-{n}.ec2.internal", labels, memory=f"{8_000_000 + n % 200}Ki")
            yield msgspec.json.decode(msgspec.json.encode(written), type=Node)

    tracemalloc.start()
    nodes = Nodes(fleet())
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    pinned = refused({"nodeSelector": {"kubernetes.io/hostname": "none"}})
    began = time.process_time()
    answers = {nodes.facts(pinned, T0).could_fit for _ in range(5000)}
    took = time.process_time() - began

    print(f"{held / 2**20:.1f} MiB, {took * 1000:.0f} ms")
    assert answers == {False}
    assert held < 3 * 2**20
    assert took < 1


@pytest.mark.soak
def test_the_real_scheduler_binds_just_the_pods_that_could_fit(api, stage, yard):
    small = yard.add(
        "small", {"zone": "a", "generation": "3"}, [taint("x", "", "PreferNoSchedule")]
    )
    tall = yard.add("tall", {"zone": "b", "generation": "7"}, cpu="2", memory="64Gi")
    more = {GPU: "2", "hugepages-2Mi": "1Gi", "ephemeral-storage": "100G"}
    gpu = yard.add("gpu", {"zone": "b", "ssd": ""}, [taint("gpu", "yes")], cpu="16", **more)
    yard.add("podless", {"zone": "c"}, cpu="99", pods="0")
    runtime = {"handler": "vm", "overhead": {"podFixed": {"cpu": "1"}}}
    api.create({"kind": "RuntimeClass", "metadata": {"name": yard.name}} | runtime)
    sidecar, init = container("proxy", always=True, cpu="1"), container("fetch", cpu="4")
    sizes = [
        *(asks(cpu=cpu) for cpu in ("4", "4001m", "16", "17")),
        *(asks(cpu=cpu, memory="9Gi") for cpu in ("2", "3")),
        *(asks(**{GPU: count}) for count in ("2", "3")),
        *(asks(cpu="1", **{"hugepages-2Mi": size}) for size in ("1Gi", "2Gi")),
        asks(**{"ephemeral-storage": "100G"}),
        {"containers": [container(cpu="2"), container("second", cpu="2500m")]},
        asks(cpu="3") | {"initContainers": [init, sidecar]},
        asks(cpu="3") | {"initContainers": [sidecar, init]},
        asks(cpu="4") | {"initContainers": [sidecar]},
        *(asks(cpu=cpu) | {"runtimeClassName": yard.name} for cpu in ("3", "4")),
        *({"resources": {"requests": {"cpu": cpu}}} for cpu in ("4", "5")),
        {"resources": {"limits": {"memory": "65Gi"}}},
    ]
    places = [
        *({"nodeSelector": {"zone": zone}} for zone in "abcd"),
        *({"nodeSelector": {"kubernetes.io/hostname": name}} for name in (small, tall, gpu)),
        {"nodeSelector": {"ssd": ""}},
        requires([rule("zone", "NotIn", "a", "b")]),
        requires([rule("ssd", "NotIn", "x"), rule("zone", "In", "a")]),
        requires([rule("zone", "In", "d")], [rule("ssd", "Exists")]),
        requires([rule("generation", "DoesNotExist")]),
        *(requires([rule("generation", op, n)]) for op in ("Gt", "Lt") for n in ("3", "7")),
        requires({}),
        requires({"matchFields": [rule("metadata.name", "In", gpu)]}),
        requires({"matchFields": [rule("metadata.name", "NotIn", small)]}),
    ]
    tolerations = [
        {"tolerations": [each]}
        for each in (
            {"operator": "Exists"},
            {"key": "gpu", "operator": "Exists"},
            {"key": "gpu", "value": "yes", "effect": "NoSchedule"},
            {"key": "gpu", "value": "no"},
            {"key": "gpu"},
            {"key": "gpu", "operator": "Exists", "effect": "NoExecute"},
        )
    ]
    mixed = [a | b | c for a, b, c in itertools.product(sizes, places, tolerations)]
    specs = [*sizes, *places, *(each | asks(cpu="16") for each in tolerations)]
    specs += [each | tolerations[0] for each in sizes] + random.Random(0).sample(mixed, 35)
    nodes, fits = Nodes(read(*api.list("nodes"))), []

    for number, spec in enumerate(specs):
        stage.pod(name := f"p{number}", **yard.spec(**spec))

        def decided(name=name):
            found = stage.get(name)
            return found["status"].get("conditions") and found

        stored = wait_for(decided, interval=0.005)
        fits.append(nodes.facts(refused(stored["spec"] | {"nodeName": ""}), T0).could_fit)
        if fits[-1]:  # the scheduler may at first not know that the pod before has gone
            wait_for(lambda name=name: stage.get(name)["spec"].get("nodeName"), 20, what=str(spec))
        assert fits[-1] is bool(stage.get(name)["spec"].get("nodeName")), spec
        api.delete("pods", name, stage.name, grace=0)

    api.delete("runtimeclasses", yard.name)
    print(f"{fits.count(True)} fit, and {fits.count(False)} do not")
    assert min(fits.count(True), fits.count(False)) > 30
