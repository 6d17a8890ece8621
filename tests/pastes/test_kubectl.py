"""kubectl's descriptions and tables, whole and in part."""

import json

import pytest

from tests.builders import IMAGE, exited, not_found, pod

HEADING = "Events:\n  Type  Reason  Age  From  Message\n  ----  ------  ---  ----  -------\n"
SCHEDULED = ("Scheduled", "Successfully assigned n/p to node-1")
NO_ROOM = ("FailedScheduling", "0/3 nodes are available: 3 Insufficient cpu.")
PULLING = ("Pulling", f'Pulling image "{IMAGE}"')
MISSING = ("Failed", f'Failed to pull image "{IMAGE}": {not_found(IMAGE)}')
BACK_OFF = ("BackOff", f'Back-off pulling image "{IMAGE}"')
PULLED = ("Pulled", f'Successfully pulled image "{IMAGE}" in 1s')
CREATED, STARTED = ("Created", "Created container: main"), ("Started", "Started container main")
NO_SECRET = ("Failed", 'Error: secret "db" not found')
NO_MOUNT = ("FailedMount", 'MountVolume.SetUp failed for volume "v" : secret "s" not found')
NO_COMMAND = (
    "Failed",
    'Error: failed to create containerd task: OCI runtime create failed: exec: "x": executable file not found in $PATH',
)
CRASHING = ("BackOff", "Back-off restarting failed container main in pod p_n(1234)")
OTHERS = [
    ("Pulled", 'Container image "proxy:1" already present on machine'),
    ("Started", "Started container proxy"),
]
STORIES = {
    "it waits for room": ([NO_ROOM], "cluster-busy"),
    "it got a node after all": ([NO_ROOM, SCHEDULED], "starting"),
    "the image is missing": ([SCHEDULED, PULLING, MISSING, ("Failed", "Error: ErrImagePull"), BACK_OFF], "image-missing"),
    "the image came": ([SCHEDULED, MISSING, BACK_OFF, PULLED], "starting"),
    "it started after a failed pull": ([SCHEDULED, MISSING, BACK_OFF, PULLING, PULLED, CREATED, STARTED], "running"),
    "only its start is shown after that": ([PULLING, MISSING, STARTED], "running"),
    "only another container started": ([SCHEDULED, MISSING, *OTHERS], "image-missing"),
    "an init container started, and the next is pulled": ([SCHEDULED, *OTHERS, PULLING], "starting"),
    "a pull does not bring a secret": ([SCHEDULED, NO_SECRET, PULLED], "config-missing"),
    "the secret came": ([SCHEDULED, NO_SECRET, PULLED, CREATED, STARTED], "running"),
    "a volume is missing": ([SCHEDULED, NO_MOUNT], "config-missing"),
    "the volume came": ([SCHEDULED, NO_MOUNT, PULLED, CREATED, STARTED], "running"),
    "the command is missing": ([SCHEDULED, PULLED, CREATED, NO_COMMAND], "container-invalid"),
    "it keeps crashing": ([SCHEDULED, PULLED, CREATED, STARTED, CRASHING], "crash-loop"),
    "it was evicted": ([STARTED, ("Evicted", "The node was low on resource: memory."), ("Killing", "Stopping container main")], "evicted"),
    "it was preempted": ([STARTED, ("Preempted", "Preempted by pod a on node b")], "preempted"),
    "its eviction was called off": ([STARTED, ("TaintManagerEviction", "Cancelling deletion of Pod n/p")], "running"),
    "its sidecar was stopped": ([*OTHERS, STARTED, ("Killing", "Stopping container proxy")], "running"),
    "it was made again": ([SCHEDULED, MISSING, BACK_OFF, NO_ROOM], "cluster-busy"),
}  # fmt: skip
NORMAL = ("Scheduled", "Pulling", "Pulled", "Created", "Started", "Killing", "Preempted")
ROWS = {
    "describe": "  {type}  {reason}  {age} (x2 over 1h)  kubelet, node-1  {message}",
    "describe, with no From": "  {type}  {reason}  {age}            {message}",
    "describe, in single spaces": "{type} {reason} {age} kubelet {message}",
    "describe, of 2017": "  1h\t{age}\t3\t{{kubelet node-1}}\t\t{type}\t{reason}\t{message}",
    "get events": "{age}   {type}   {reason}   pod/p   {message}",
    "get events -A": "n   {age}   {type}   {reason}   pod/p   {message}",
    "get events -o wide": "{age}   {type}   {reason}   pod/p      kubelet, node-1   {message}   1h   2   p.17a0b1c2d3e4f506",
    "get events, of 2018": "{age}   1h   2   p.17a0b1c2d3e4f506   Pod      {type}   {reason}   kubelet, node-1   {message}",
    "events": "{age} (x2 over 1h)   {type}   {reason}   Pod/p   {message}",
}


def rows(events, form="describe"):
    """A minute apart, with the last a minute old."""
    return "".join(
        ROWS[form].format(
            type="Normal" if reason in NORMAL else "Warning",
            reason=reason,
            age=f"{len(events) - n}m",
            message=message,
        )
        + "\n"
        for n, (reason, message) in enumerate(events)
    )


@pytest.mark.parametrize("story", STORIES)
def test_events_alone_are_judged_by_where_they_leave_the_pod(explain, story):
    events, cause = STORIES[story]
    found = {form: [report["cause"] for report in explain(rows(events, form))] for form in ROWS}

    assert found == {form: [cause] for form in ROWS}


def test_events_are_taken_in_the_order_of_their_ages(causes):
    newest_first = "".join(rows([MISSING, PULLED, STARTED], "get events").splitlines(True)[::-1])

    assert causes(newest_first) == {"p": "running"}


def test_a_section_of_events_takes_its_pods_name_from_the_command_or_its_rows(explain):
    named = f"$ kubectl -n team describe pod a\n{HEADING}{rows([NO_ROOM])}"
    reports = explain(f"{named}\n{HEADING}{rows([SCHEDULED, MISSING])}")

    assert [(r["namespace"], r["pod"]) for r in reports] == [("team", "a"), ("n", "p")]


def test_a_message_may_have_several_lines(causes):
    wrapped = rows([MISSING], "get events").replace(": not found", ":\nnot found")

    assert causes(wrapped + "1s  Normal  Started  pod/q  Started container a\n") == {
        "p": "image-missing",
        "q": "running",
    }


def test_a_jobs_refused_pod_counts_until_it_has_been_made(causes):
    refused = '9m  Warning  FailedCreate  job/j  Error creating: pods "j-a" is forbidden: exceeded quota: q\n'
    made = "2m  Normal  SuccessfulCreate  job/j  Created pod: p\n"

    assert causes(refused) == {None: "quota-full"}
    assert causes(refused + made + rows([STARTED], "get events")) == {"p": "running"}


def container(name, state, *fields, image=IMAGE):
    more = "".join(f"      {field}\n" for field in fields)
    return f"  {name}:\n    Image:  {image}\n    State:  {state}\n{more}    Ready:  False\n"


def described(status, *containers, init=(), head="", events=(), name="p"):
    inits = "Init Containers:\n" + "".join(init) if init else ""
    tail = HEADING + rows(events) if events else "Events:  <none>\n"
    return (
        f"Name:  {name}\nNamespace:  n\nNode:  node-1/192.0.2.1\nStatus:  {status}\n{head}"
        f"{inits}Containers:\n{''.join(containers)}QoS Class:  Burstable\n{tail}"
    )


RUNNING = container("main", "Running")
HELD = container("main", "Waiting", "Reason:  PodInitializing")
OOM = container("main", "Terminated", "Reason:  OOMKilled", "Exit Code:  137")
FORGING = "Message:  line 1\n\nState:  Running\nExit Code:  0\n0/3 nodes are available"
SCRIPT = "    Args:\n      Status: Failed\n      main:\n      Image: a\n      State: Running\n      kubectl get pods\n"
DESCRIPTIONS = {
    "healthy, with old trouble": (described("Running", RUNNING, events=[NO_ROOM, MISSING, BACK_OFF]), "running"),
    "finished, with old trouble": (described("Succeeded", events=[NO_MOUNT]), "succeeded"),
    "whose reason only an Event explains": (described("Pending", container("main", "Waiting", "Reason:  CreateContainerConfigError"), events=[NO_SECRET, PULLED]), "config-missing"),
    "held by an init container": (described("Pending", HELD, init=[container("fetch", "Waiting", "Reason:  ImagePullBackOff")], events=[MISSING]), "image-missing"),
    "on its way out": (described("Terminating (lasts 3m)", RUNNING), "deleted"),
    "with a message of two lines": (described("Failed", head="Reason:  Evicted\nMessage:  The node was low on resource: memory. Threshold quantity: 1Mi.\nContainer main was using 9Gi, request is 1Gi.\n"), "evicted-over-request"),
    "whose last words look like fields": (described("Failed", container("main", "Terminated", "Reason:  Error", FORGING, "Exit Code:  1")), "exited"),
    "whose script looks like fields": (described("Failed", OOM.replace("    State:", SCRIPT + "    State:")), "out-of-memory"),
    "whose native sidecar was stopped": (described("Running", RUNNING, init=[container("log", "Terminated", "Reason:  Error", "Exit Code:  1")]), "running"),
    "whose executor failed": (described("Failed", HELD, init=[container("init", "Terminated", "Reason:  Error", "Message:  503 Service Unavailable", "Exit Code:  64", image="argoexec:v4")]), "helper-disrupted"),
    "that bide ended": (described("Failed", HELD, head="Reason:  DeadlineExceeded\nMessage:  bide: image-missing: no such tag. Check it.\n"), "image-missing"),
    "with lines left out": (described("Failed", OOM).replace("Containers:", "...\n\nContainers:\n[...]"), "out-of-memory"),
    "with a blank line after each": (described("Pending", container("main", "Waiting", "Reason:  ErrImagePull"), events=[MISSING]).replace("\n", "\n\n"), "image-missing"),
    "under its command, from its containers on": ("$ k describe po p\nContainers:\n" + OOM, "out-of-memory"),
    "amid talk of it": ("My pod is in ImagePullBackOff:\n" + described("Pending", container("main", "Waiting", "Reason:  ErrImagePull"), events=[MISSING]) + '\n$ kubectl logs p\nError from server (BadRequest): container "main" in pod "p" is waiting to start: trying and failing to pull image\n', "image-missing"),
}  # fmt: skip


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_a_described_pod_gets_one_verdict(causes, name):
    text, cause = DESCRIPTIONS[name]

    assert causes(text) == {"p": cause}


def test_each_of_several_pods_keeps_its_own_events(causes):
    pulling = container("main", "Waiting", "Reason:  ErrImagePull")
    texts = [
        described("Pending", pulling, name="a"),
        described("Pending", pulling, events=[MISSING]),
    ]

    assert causes("\n\n".join(texts)) == {"a": "pull-failing", "p": "image-missing"}


def test_a_described_policy_and_limit_count(explain):
    head = 'Annotations:  a: b\n              bide/policy: {"version":1,"fail_grace":"2m"}\n'
    pulling = container("main", "Waiting", "Reason:  ErrImagePull")
    limited = OOM.replace("    Ready:", "    Limits:\n      memory:  1Gi\n    Ready:")

    assert (
        explain(described("Pending", pulling, head=head, events=[MISSING]))[0]["action"] == "wait"
    )
    assert "above 1Gi" in explain(described("Failed", limited))[0]["hint"]


PARTS = {
    OOM: "out-of-memory",
    "State:  Terminated\n      Reason:  OOMKilled\n      Exit Code:  137\n": "out-of-memory",
    "    State:  Waiting\n      Reason:  CrashLoopBackOff\n    Last State:  Terminated\n      Reason:  Error\n      Exit Code:  1\n": "crash-loop",
    "Status:  Failed\nReason:  Evicted\nMessage:  The node was low on resource: inodes.\n": "evicted",
    json.dumps(pod(exited(137, "OOMKilled"), phase="Failed")["status"]): "out-of-memory",
    json.dumps([exited(137, "OOMKilled")]): "out-of-memory",
    '    "status": {\n        "phase": "Failed",\n        "reason": "Evicted"\n    },\n': "evicted",
    "  conditions:\n  - type: PodScheduled\n    status: 'False'\n    reason: Unschedulable\n    message: '0/1 nodes are available:\n      1 Insufficient cpu.'\n  phase: Pending\n": "cluster-busy",
    "state:\n  waiting:\n    reason: InvalidImageName\n": "image-invalid",
    'Error from server (BadRequest): container "a" in pod "p" is waiting to start: ContainerCreating': "starting",
}  # fmt: skip


@pytest.mark.parametrize("text", PARTS)
def test_a_part_of_a_pod_is_enough(causes, text):
    assert list(causes(text).values()) == [PARTS[text]]


STATUSES = {
    "Running": "running",
    "Completed": "succeeded",
    "Pending": "scheduling",
    "SchedulingGated": "gated",
    "ContainerCreating": "starting",
    "Init:0/2": "starting",
    "ImagePullBackOff": "pull-failing",
    "Init:ErrImagePull": "pull-failing",
    "InvalidImageName": "image-invalid",
    "CrashLoopBackOff": "crash-loop",
    "Error": "exited",
    "Init:Error": "exited",
    "Init:OOMKilled": "out-of-memory",
    "Init:Signal:9": "killed",
    "ExitCode:3": "exited",
    "ContainerStatusUnknown": "node-lost",
    "Evicted": "evicted",
    "OutOfnvidia.com/gpu": "node-rejected",
    "DeadlineExceeded": "deadline-exceeded",
    "Terminating": "deleted",
    "EndedByBide": "ended-by-bide",
}


@pytest.mark.parametrize(
    "row",
    [
        "{}   0/1   {}   0   5m",
        "team   {}   0/2   {}   3 (20s ago)   2d3h",
        "{}  0/1  {}",
        "pod/{} 0/1 {} 0 <invalid>",
        "{}\t0/1\t{}\t0\t5m\t<none>\t<none>\t<none>\t<none>",
    ],
)
def test_each_status_in_a_table(causes, row):
    table = "\n".join(row.format(f"p{n}", status) for n, status in enumerate(STATUSES))

    assert causes(table) == {f"p{n}": cause for n, cause in enumerate(STATUSES.values())}


def table(*statuses):
    return "NAME  READY  STATUS  RESTARTS  AGE\n" + "".join(
        f"p  0/1  {s}  0  5m\n" for s in statuses
    )


TOGETHER = {
    "a watch ends well": (table("Pending", "ErrImagePull", "Running", "Completed", "Terminating"), "succeeded"),
    "a row and old Events": (table("Running") + rows([MISSING], "get events"), "running"),
    "a row and its Events": (table("ImagePullBackOff") + rows([MISSING, BACK_OFF], "get events"), "image-missing"),
    "a row and Events that name no pod": (table("Pending") + "\n" + HEADING + rows([NO_ROOM]), "cluster-busy"),
    "a row and the line that explains it": (table("ErrImagePull") + "\n" + MISSING[1], "image-missing"),
    "an exit and the preemption behind it": (table("Error") + rows([("Preempted", "By a")], "events"), "preempted"),
    "a row and its description": (described("Failed", OOM) + table("Error"), "out-of-memory"),
    "a description, and a later row": (described("Pending", HELD, events=[NO_MOUNT]) + table("Running"), "running"),
    "a description and the console's error": ("main: OOMKilled (exit code 137)\n" + described("Failed", OOM), "out-of-memory"),
    "a row below its manifest": ("apiVersion: v1\nkind: Pod\nmetadata:\n  name: {{ p }}\n" + table("Error"), "exited"),
    "a row and its object": (table("Error") + json.dumps(pod(exited(137, "OOMKilled"), phase="Failed"), indent=2), "out-of-memory"),
}  # fmt: skip


@pytest.mark.parametrize("name", TOGETHER)
def test_several_views_of_one_pod_give_one_verdict(causes, name):
    text, cause = TOGETHER[name]

    assert causes(text) == {"p": cause}


def test_pods_of_one_name_in_two_namespaces_stay_apart(explain):
    reports = explain("a  p  1/1  Running  0  5m\nb  p  0/1  Evicted  0  5m\n")

    assert [(r["namespace"], r["action"]) for r in reports] == [("a", "none"), ("b", "resubmit")]
