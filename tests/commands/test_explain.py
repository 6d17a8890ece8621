import json
import subprocess

import pytest
import yaml

from bide.commands.main import main
from bide.commands.reader import SIZE_LIMIT
from tests.builders import CASES, IMAGE, exited, pod, waiting
from tests.serving import BIDE
from tests.stage import MISSING, THROTTLED, Stage

RECORDED = next(case["input"] for case in CASES if case["id"] == "volume-configmap-missing")
POD, *EVENTS = RECORDED["items"]
QUOTA = 'pods "a" is forbidden: exceeded quota: q, requested: cpu=3, used: cpu=0, limited: cpu=2'
STATUS = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": QUOTA, "code": 403}


@pytest.fixture
def explain(tmp_path, capsys):
    def run(content, *flags):
        file = tmp_path / "input"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        code = main(["explain", str(file), "--output", "json", *flags])
        out, err = capsys.readouterr()
        return code, [json.loads(line) for line in out.splitlines()], err

    return run


def without_kind(item):
    return {name: value for name, value in item.items() if name != "kind"}


def modern(event):
    fields = {"regarding": event["involvedObject"], "note": event["message"]}
    return {"kind": "Event", "apiVersion": "events.k8s.io/v1", "reason": event["reason"]} | fields


FORMS = {
    "JSON": json.dumps(RECORDED, indent=4),
    "YAML": yaml.safe_dump(RECORDED),
    "several documents": yaml.safe_dump_all([None, *EVENTS, POD]),
    "several values": "\n".join(map(json.dumps, RECORDED["items"])),
    "an array": json.dumps(RECORDED["items"]),
    "typed lists": json.dumps({"kind": "PodList", "items": [without_kind(POD)]})
    + json.dumps({"kind": "EventList", "items": list(map(without_kind, EVENTS))}),
    "the newer Events": json.dumps([POD, *map(modern, EVENTS)]),
    "beside other kinds": yaml.safe_dump_all([{"kind": "Service"}, RECORDED]),
    "below its command": f"$ kubectl get pod,events -o json\n{json.dumps(RECORDED, indent=4)}",
    "from a chat": f"```yaml\n{yaml.safe_dump(RECORDED)}```\n",
    "from Notepad": yaml.safe_dump(RECORDED).replace("\n", "\r\n").encode("utf-8-sig"),
    "from PowerShell": json.dumps(RECORDED, indent=4).replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_verdict(explain, form, tmp_path):
    code, [report], err = explain(FORMS[form])

    assert (code, err) == (0, "")
    assert report["source"] == str(tmp_path / "input")
    assert (report["action"], report["cause"]) == ("wait", "config-missing")
    assert (report["payer"], report["seconds_left"], report["then"]) == ("nobody", 300, "fail")
    assert 'configmap "nope" not found' in report["evidence"]
    assert report["hint"]


def test_yaml_gives_what_json_gives_for_every_case(explain):
    inputs = [case["input"] for case in CASES]
    verdicts = [
        [(report["action"], report["evidence"]) for report in explain(text, "--after=60s")[1]]
        for text in (json.dumps(inputs), yaml.dump_all(inputs, Dumper=yaml.CSafeDumper))
    ]
    assert verdicts[0] == verdicts[1]
    assert len(verdicts[0]) == len(CASES)


def test_after_and_the_policies_move_the_deadline(explain):
    own = {"annotations": {"bide/policy": '{"version": 1, "fail_grace": "2m"}'}}

    def action(subject, *flags):
        return explain(json.dumps(subject), *flags)[1][0]["action"]

    assert action(pod(MISSING), "--after=34s") == "wait"
    assert action(pod(MISSING), "--after=35s") == "fail"
    assert action(pod(MISSING), "--after=35s", "--set=fail_grace=1m") == "wait"
    assert action(pod(MISSING, meta=own), "--after=90s", "--set=fail_grace=1m") == "wait"


LINES = {
    QUOTA: "quota-never-fits",
    f'Error from server (Forbidden): error when creating "timeout.yaml": {QUOTA}.': "quota-never-fits",
    f'time="2026-01-01" level=warning msg={json.dumps(QUOTA)} workflow=w': "quota-never-fits",
    json.dumps({"level": "error", "msg": f"failed to create resource: {QUOTA}"}): "quota-never-fits",
    f"[2026-01-01 10:00:00] ERROR {QUOTA.replace('cpu=3', 'cpu=2')}": "quota-full",
    f"ApiException: (403)\nReason: Forbidden\nHTTP response body: {json.dumps(STATUS)}\n": "quota-never-fits",
    'The Pod "a" is invalid: metadata.labels: Invalid value: "pull QPS exceeded"': "spec-refused",
    "Error from server: etcdserver: request timed out": "api-unavailable",
    "Error from server (TooManyRequests): slow down": "api-throttled",
    "The connection to the server localhost:8080 was refused - did you specify the right host?": "api-unavailable",
    f'  Warning  Failed  3s (x2 over 9s)  kubelet  Failed to pull image "{IMAGE}": manifest unknown': "image-missing",
    f"\x1b[31m{QUOTA}\x1b[0m".replace(" ", "\N{NO-BREAK SPACE}"): "quota-never-fits",
    "ErrImagePull: pull QPS exceeded": "pull-throttled",
    "Unschedulable: 0/3 nodes are available: 3 Insufficient cpu.": "cluster-busy",
    'MountVolume.SetUp failed for volume "v" : secret "s" not found': "config-missing",
    "step failed: The node was low on resource: ephemeral-storage.": "evicted",
    "main: OOMKilled (exit code 137)": "out-of-memory",
    "main: Error (exit code 1): pull QPS exceeded": "exited",
    f"main: Error (exit code 1): {QUOTA}": "exited",
}  # fmt: skip


@pytest.mark.parametrize("line", LINES)
def test_a_line_from_a_log(explain, line):
    code, reports, _ = explain(line)
    assert (code, [report["cause"] for report in reports]) == (0, [LINES[line]])


UNREADABLE = {
    "empty": (" \n", "it is empty"),
    "cut JSON": (FORMS["JSON"][:2000], "the JSON is cut off"),
    "cut list": (FORMS["YAML"].rpartition("kind: List")[0], "seems to be cut off"),
    "cut pod": (yaml.safe_dump(POD).partition("  hostIP:")[0], "it is cut off"),
    "broken YAML": ("kind: Pod\nmetadata: [", "not valid at line 3"),
    "another kind": ("apiVersion: apps/v1\nkind: Deployment\n", "it holds a Deployment"),
    "only Events": (json.dumps(EVENTS), "it holds Events, but not their Pod"),
    "an empty list": ('{"kind": "List", "items": []}', "it holds no Pod"),
    "a wrong type": ('{"kind": "Pod", "status": {"conditions": 3}}', "$.status.conditions"),
    "other JSON": ('{"name": "left-pad"}', "no error line that bide knows"),
    "prose": ("Dear all,\nthe connection refused to work.\n", "no error line that bide knows"),
    "a picture": (b"\x89PNG\r\n\x1a\n\x00\x00\xff", "no error line that bide knows"),
    "deep JSON": ("[" * 200_000, "no error line that bide knows"),
    "deep YAML": ("kind: " + "[" * 200_000, "nested over 100 deep"),
    "too large": (b" " * (SIZE_LIMIT + 1), "above the limit of 64 MiB"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_input_that_cannot_be_read_gets_one_line_and_exit_2(explain, name, tmp_path):
    content, complaint = UNREADABLE[name]
    code, reports, err = explain(content)

    assert (code, reports) == (2, [])
    [line] = err.splitlines()
    assert line.startswith(f"bide: {tmp_path / 'input'}: ")
    assert complaint in line


def test_one_bad_file_does_not_cost_the_others_and_events_may_come_apart(tmp_path, capsys):
    (tmp_path / "pod").write_text(json.dumps(POD))
    (tmp_path / "events").write_text(json.dumps(EVENTS))

    assert main(["explain", *(str(tmp_path / name) for name in ("absent", "pod", "events"))]) == 2
    out, err = capsys.readouterr()
    assert out.startswith("WAIT  p/volume-configmap-missing  config-missing\n")
    assert "absent: No such file" in err


def test_people_get_the_cause_and_no_control_codes_from_standard_input():
    loud = pod(exited(1, message="\x1b[2J\x07boom\nagain"), phase="Failed")
    done = subprocess.run(
        [*BIDE, "explain"], input=json.dumps(loud), capture_output=True, text=True
    )

    assert done.returncode == 0
    assert done.stdout == (
        "FAIL  n/p  exited\n"
        "  Why    container main ended with Error, exit code 1: \\x1b[2J\\x07boom again\n"
        "  Do     See what the application said: kubectl logs p -c main\n"
        "  Pays   user\n"
    )


def test_pods_in_a_cluster(api, bare_sandbox, capsys):
    stage = Stage(api)
    stage.pod("a", THROTTLED, meta={"labels": {"team": "x"}})
    stage.pod("b", waiting("InvalidImageName"))

    def causes(*arguments):
        flags = [f"--kubeconfig={bare_sandbox.kubeconfig}", "-n", stage.name, "-o", "json"]
        code = main(["explain", *arguments, *flags])
        lines = capsys.readouterr().out.splitlines()
        return code, {report["pod"]: report["cause"] for report in map(json.loads, lines)}

    assert causes() == (0, {"a": "pull-throttled", "b": "image-invalid"})
    assert causes("-l", "team=x") == (0, {"a": "pull-throttled"})
    assert causes("pod/b", "c") == (2, {"b": "image-invalid"})
