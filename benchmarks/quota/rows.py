"""Each row yields lines of results. What is compared runs in one lab, on one machine."""

import contextlib
import itertools
import json
import re
import socket
import ssl
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection

from benchmarks.quota.bench import Group
from tests.lab.waiting import wait_for

ENGINES = ("Argo", "Flyte")
ENDED = ("SUCCEEDED", "FAILED", "ERROR")


def side_by_side(work, cases):
    with ThreadPoolExecutor(len(cases)) as threads:
        return list(threads.map(lambda case: work(*case), cases))


def within(seconds, holds):
    with contextlib.suppress(TimeoutError):
        return wait_for(holds, seconds, interval=1)
    return False


def arenas_on(bench, cases, *, real):
    """An arena for each (who, quota, ...). The engines start first, on the real node."""
    arenas = [bench.arena(who, cpu) for who, cpu, *_ in cases]
    if any(who == "Argo" for who, *_ in cases):
        _ = bench.argo
    bench.use_node(real=real)
    return arenas


def wake(bench):
    """From a pod's end to the next create, under a quota for one (simulated node)."""

    def measure(who, arena, count):
        bench.run(who, arena, [Group("task", count, 100, 1)])
        wait_for(lambda: len(arena.times()) >= count, 600)
        gaps = [new[0] - old[0] for old, new in zip(arena.ends(), arena.times()[1:], strict=False)]
        median, worst = 1000 * statistics.median(gaps), 1000 * max(gaps)
        return f"{who}: median {median:.0f} ms, worst {worst:.0f} ms, of {len(gaps)}"

    # Not exactly 100: Flyte fails a request that equals the quota.
    cases = [("Runner", 150, 41), *((who, 150, 7) for who in ENGINES)]
    arenas = arenas_on(bench, cases, real=False)
    yield from side_by_side(measure, [(c[0], a, c[2]) for c, a in zip(cases, arenas, strict=True)])


MIXED = [
    Group("a", 200, 100, 3),
    Group("b", 150, 100, 7),
    Group("c", 100, 200, 5),
    Group("d", 50, 400, 6),
]


def _throughput(bench, whos):
    def measure(who, arena):
        bench.run(who, arena, MIXED)
        within(900, lambda: len(arena.ends()) == 500)
        ends, span = arena.ends(), arena.span()
        work = {group.name: group.cpu * group.seconds for group in MIXED}
        ideal = sum(work[name] for _, name in ends) / 2000
        return (
            f"{who}: {len(ends)} pods in {span:.0f} s, {span / ideal:.2f} times the ideal "
            f"{ideal:.0f} s; {arena.refusals() / len(ends):.3f} refused creates for each"
        )

    arenas = arenas_on(bench, [(who, 2000) for who in whos], real=False)
    yield from side_by_side(measure, list(zip(whos, arenas, strict=True)))


def mixed(bench):
    """500 mixed pods through a quota for 20, by the Runner (simulated node)."""
    yield from _throughput(bench, ["Runner"])


def mixed_engines(bench):
    """The same 500 pods by each engine, for at most 15 minutes (simulated node)."""
    yield from _throughput(bench, ENGINES)


def large(bench):
    """A quota-sized pod behind 24 small ones, four of which fit (real kubelet)."""

    def measure(who, cpu, label, arena):
        arena.block("first", 100)  # so that the large pod cannot happen to go first
        standing = bench.run(who, arena, [Group("small", 24, 100, 15), Group("large", 1, 400, 15)])
        wait_for(lambda: arena.ends() or standing()[0] in ENDED, 600, interval=0.5)
        arena.unblock("first")
        wait_for(lambda: len(arena.ends()) == 25 or standing()[0] in ENDED, 900, interval=1)
        order = [name for _, name in arena.times()]
        if len(arena.ends()) < 25:
            return f"{who} {label}: {standing()[0]}: {standing()[1][:90]}"
        passed = order.index("large")
        return f"{who} {label}: it ran after {passed} small ones; all took {arena.span():.0f} s"

    cases = [
        ("Argo", 400, "alone"),
        ("Argo", 400, "with the Gate"),
        ("Flyte", 400, "alone"),
        ("Flyte", 401, "alone, with 1m to spare"),
        ("Flyte", 400, "with the Gate"),
    ]
    arenas = arenas_on(bench, cases, real=True)
    bench.gate(arenas[1], arenas[4])
    yield from side_by_side(measure, [(*c, a) for c, a in zip(cases, arenas, strict=True)])


def never(bench):
    """A step that asks for more than the whole quota, watched for 45 s."""

    def measure(who, cpu, label, arena):
        standing = bench.run(who, arena, [Group("huge", 1, 500, 1)])
        within(45, lambda: standing()[0] in ENDED)
        phase, message = standing()
        return f"{who} {label}: {phase} after {arena.refusals()} creates: ...{message[-150:]}"

    cases = [(who, 400, label) for who in ENGINES for label in ("alone", "with the Gate")]
    arenas = arenas_on(bench, cases, real=True)
    bench.gate(*arenas[1::2])
    yield from side_by_side(measure, [(*c, a) for c, a in zip(cases, arenas, strict=True)])


def single(bench):
    """One task after a map of 500, as 6 of 20 slots come free one by one (simulated node)."""

    def measure(who, cpu, label, arena):
        for slot in range(20):
            arena.block(f"slot{slot}", 100)
        bench.run(who, arena, [Group("map", 500, 100, 3600)])
        wait_for(lambda: arena.refusals() >= (who != "Runner") * 500, 600, interval=3)
        bench.run(who, arena, [Group("single", 1, 100, 3600)])
        time.sleep(20)  # for the engine to ask for it once
        for freed in range(1, 7):
            arena.unblock(f"slot{freed}")
            wait_for(lambda: len(arena.times()) >= freed, 300, interval=0.5)  # noqa: B023
            if "single" in (order := [name for _, name in arena.times()]):
                return f"{who} {label}: it got slot {order.index('single') + 1}"
        return f"{who} {label}: it got none of the {freed} slots"

    cases = [("Runner", 2000, "alone")]
    cases += [(who, 2000, label) for who in ENGINES for label in ("alone", "with the Gate")]
    for case in cases:
        (arena,) = arenas_on(bench, [case], real=False)
        if case[2] != "alone":
            bench.gate(arena)
        yield measure(*case, arena)
        bench.clear()


def together(bench):
    """Argo and Flyte with 20 pods each, in one namespace with room for four (real kubelet)."""

    def measure(label, arena):
        arena.block("first", 400)
        for who in ENGINES:
            bench.run(who, arena, [Group(who.lower(), 20, 100, 5)])
        time.sleep(20)  # both are asking by now
        arena.unblock("first")
        wait_for(lambda: len(arena.ends()) == 40, 900, interval=1)
        order = "".join(name[0].upper() for _, name in arena.times())
        longest = max(len(list(run)) for _, run in itertools.groupby(order))
        return f"{label}: {order}; at most {longest} in a row; {arena.span():.0f} s"

    arenas = arenas_on(bench, [("Flyte", 400)] * 2, real=True)
    _ = bench.argo
    bench.gate(arenas[1])
    yield from side_by_side(measure, list(zip(("alone", "with the Gate"), arenas, strict=True)))


def pulls(bench):
    """150 pods that always pull (real kubelet)."""
    yield from _fan_out(bench, "Always")


def cached(bench):
    """150 pods that need not pull, which pacing must not slow (real kubelet)."""
    yield from _fan_out(bench, "IfNotPresent")


def _fan_out(bench, policy):
    group = Group("task", 150, 1, 0)

    def at_once(arena, policy):
        def create(n):
            manifest = group.pod(bench.lab.busybox, imagePullPolicy=policy)
            manifest["metadata"]["name"] = f"p{n}"
            arena.make("Pod", f"p{n}", **manifest)

        side_by_side(create, [(n,) for n in range(group.count)])

    def by_runner(arena, policy):
        bench.run("Runner", arena, [group], imagePullPolicy=policy)

    for create in (by_runner, at_once):
        (arena,) = arenas_on(bench, [("Runner", None)], real=True)
        create(arena, policy)
        wait_for(lambda: len(arena.ends()) == group.count, 900, interval=1)  # noqa: B023
        throttled = arena.times(lambda pod: "pull QPS" in json.dumps(pod["status"]))
        sent = arena.times()[-1][0] - arena.times()[0][0]
        yield (
            f"{policy}, {create.__name__.replace('_', ' ')}: {arena.span():.0f} s, "
            f"created in {sent:.0f} s, {len(throttled)} throttled"
        )
        bench.clear()
        wait_for(lambda: not arena.pods(), 600, interval=1)  # noqa: B023
        time.sleep(10)  # the kubelet's allowance fills again


def delay(bench):
    """What the Gate adds to a create that meets a full quota, with 500 pods in line."""
    plain, gated = arenas_on(bench, [("Runner", 100)] * 2, real=False)
    for arena in (plain, gated):
        arena.block("first", 100)
    port = int(re.search(r"listens on \S+:(\d+),", bench.gate(gated).log.read_text())[1])
    direct = HTTPSConnection("127.0.0.1", port)
    anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the lab's own loopback
    anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
    direct.sock = anyone.wrap_socket(bench.lab.connect(port))
    direct.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as the API server does

    def manifest(n):
        pod = Group("", 1, 100, 1).pod(bench.lab.busybox)
        run = f"run{n % 10}"
        owner = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "name": run, "uid": run}
        pod["metadata"] |= {"name": f"p{n % 500}", "ownerReferences": [owner]}
        return pod

    def create(arena, n):
        try:
            arena.make("Pod", "", **manifest(n))
        except OSError as refusal:
            return str(refusal)
        return ""

    def review(n):
        question = {"uid": "u", "namespace": gated.name, "object": manifest(n)}
        direct.request("POST", "/admit", json.dumps({"request": question}).encode())
        return direct.getresponse().read().decode()

    calls = {
        "a create, alone": (lambda n: create(plain, n), "requested:"),
        "a create, with the Gate": (lambda n: create(gated, n), "not yet"),
        "the Gate's own answer, over TLS": (review, "not yet"),
    }
    took = {label: [] for label in calls}
    for n, (label, (call, words)) in itertools.product(range(2500), calls.items()):
        began = time.perf_counter()
        if words not in (answer := call(n)):
            raise RuntimeError(f"{label} gave: {answer}")
        took[label].append(1000 * (time.perf_counter() - began))
    for label, times in took.items():
        marks = statistics.quantiles(times[500:], n=100)
        yield f"{label}: median {marks[49]:.1f} ms, p99 {marks[98]:.1f} ms"


ALL = (wake, mixed, mixed_engines, large, never, single, together, pulls, cached, delay)
