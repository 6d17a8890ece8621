import os
import re
import signal
import subprocess

import pytest

from tests.lab.waiting import wait_for
from tests.sandbox.helpers import processes_with
from tests.serving import BIDE


def rows_of(output):
    """The table's cells by each row's title, without the times."""
    table = output.partition("Without bide")[2].partition("What bide says")[0]
    rows, title = {}, ""
    for line in table.splitlines():
        if len(cells := [cell.strip() for cell in line.split("│")[1:-1]]) == 3:
            title = cells[0] or title
            above = rows.get(title, ("", ""))
            rows[title] = [
                re.sub(r" in \d+ s", "", f"{a} {b}").strip()
                for a, b in zip(above, cells[1:], strict=True)
            ]
    return rows


def assert_as_told(done):
    rows = rows_of(done.stdout)

    assert (done.returncode, done.stderr) == (0, "")
    assert "Simulated: the nodes, the registry, and the workflow engine" in done.stdout
    assert "throttle: wait: bide: pull-throttled" in done.stdout
    without, with_bide = (
        int(re.fullmatch(r"\w+: 21 succeeded large one ran after (\d+) small", cell)[1])
        for cell in rows.pop("Full quota, one large task")
    )
    assert with_bide < without
    assert rows == {
        "Registry answers 429 for 4 min": [
            "Argo: 12 succeeded Flyte: 12 failed ImagePullBackOff",
            "Flyte, watched: 12 succeeded",
        ],
        "Mistyped image": [
            "Argo: 3 waiting it would wait for ever Flyte: 3 failed ImagePullBackOff",
            "Argo, watched: 3 failed image-missing",
        ],
        "Two tasks need more memory": [
            "Either: 1 succeeded, 2 failed OOMKilled",
            "Runner: 3 succeeded",
        ],
        "Two running pods are evicted": [
            "Argo: 2 succeeded, 2 failed pod deleted Flyte: 4 succeeded",
            "Argo, hardened: 4 succeeded",
        ],
        "Deletes fail for a while": ["Either: 4 succeeded", "Runner: 4 succeeded"],
        "API server is down at submission": ["Either: 4 succeeded", "Runner: 4 succeeded"],
    }


@pytest.mark.soak
def test_no_failure_goes_worse_with_bide_and_an_engine_dies_only_where_the_real_one_does():
    env = os.environ | {"COLUMNS": "200"}

    assert_as_told(
        subprocess.run([*BIDE, "demo"], capture_output=True, text=True, env=env, timeout=280)
    )


@pytest.mark.soak
def test_ctrl_c_leaves_nothing_running(tmp_path):
    env = os.environ | {"TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*BIDE, "demo", "--only=throttle"], env=env, **pipes) as demo:
        next(line for line in demo.stdout if "pull-throttled" in line)
        assert len(processes_with(tmp_path)) > 4
        demo.send_signal(signal.SIGINT)
        _, errors = demo.communicate(timeout=60)

    assert (demo.returncode, errors) == (130, "")
    wait_for(lambda: not processes_with(tmp_path), 10)
