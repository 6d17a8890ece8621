import os
import re
import signal
import subprocess

from tests.lab.waiting import wait_for
from tests.sandbox.helpers import processes_with
from tests.serving import BIDE


def test_each_failure_goes_better_with_bide():
    env = os.environ | {"COLUMNS": "200"}
    done = subprocess.run([*BIDE, "demo"], capture_output=True, text=True, env=env, timeout=280)
    table = done.stdout.partition("Without bide")[2].partition("What bide says")[0]
    rows, title = {}, ""
    for line in table.splitlines():
        if len(cells := [cell.strip() for cell in line.split("│")[1:-1]]) == 3:
            title = cells[0] or title
            above = rows.get(title, ("", ""))
            rows[title] = [
                re.sub(r" in \d+ s", "", f"{a} {b}").strip()
                for a, b in zip(above, cells[1:], strict=True)
            ]

    assert (done.returncode, done.stderr) == (0, "")
    assert "Simulated: the nodes, the registry, and the workflow engine" in done.stdout
    assert "throttle: wait: bide: pull-throttled" in done.stdout
    without, with_bide = (
        int(re.search(r"after (\d+)", cell)[1]) for cell in rows.pop("Full quota, one large task")
    )
    assert with_bide < without
    assert rows == {
        "Registry answers 429 for 4 min": ["12 failed ImagePullBackOff", "12 succeeded"],
        "Mistyped image": ["3 failed ImagePullBackOff", "3 failed image-missing"],
        "Two running pods are evicted": ["2 succeeded, 2 failed pod deleted", "4 succeeded"],
        "Deletes fail for a while": ["4 succeeded 4 pods left behind", "4 succeeded"],
        "API server is down at submission": ["4 failed the create got no reply", "4 succeeded"],
    }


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
