"""`bide sandbox -- CMD`, as a user runs it."""

import os
import pty
import select
import signal
import subprocess
import sys

import pytest

from tests.sandbox.helpers import eventually, processes_with

MAIN = "import sys; from bide.commands.main import main; sys.exit(main())"
BIDE = [sys.executable, "-c", MAIN, "sandbox"]
# Children that are hard to lose: one in a session of its own, and one deaf to every polite signal.
LITTER = "setsid sleep 600 >&- & (trap '' INT TERM HUP; exec sleep 600 >&-) &"


def bide(*arguments, **options):
    return subprocess.run([*BIDE, *arguments], capture_output=True, text=True, **options)


def leftovers(scratch):
    return processes_with(scratch), list(scratch.iterdir())


class Terminal:
    """bide as the foreground job of a terminal."""

    def __init__(self, *arguments):
        self.screen = ""
        self._keyboard, device = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *BIDE, *arguments], stdin=device, stdout=device, stderr=device
        )
        self._device = device

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)
        os.close(self._device)

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def expect(self, text):
        def shown():
            while select.select([self._keyboard], [], [], 0)[0]:
                self.screen += os.read(self._keyboard, 4096).decode(errors="replace")
            return text in self.screen

        eventually(shown, 200)


@pytest.mark.soak
def test_streams_arguments_and_the_exit_code_pass_through(scratch):
    script = f'{LITTER} cat; kubectl get nodes -o name; yes | head -n 1; echo "$@" >&2; exit 7'
    done = bide("--nodes=2", "--", "sh", "-c", script, "sh", "--", "--nodes", input="hello\n")
    assert done.stdout == "hello\nnode/node1\nnode/node2\ny\n"
    assert done.stderr.splitlines()[-1] == "-- --nodes"
    assert "Broken pipe" not in done.stderr
    assert done.returncode == 7
    assert leftovers(scratch) == ({}, [])


@pytest.mark.soak
def test_signals_reach_the_command_while_the_cluster_still_runs(scratch):
    script = f"""{LITTER}
        trap 'echo usr1' USR1; trap 'kubectl get nodes -o name; exit 9' TERM
        echo ready; while :; do sleep 0.1; done"""
    with subprocess.Popen([*BIDE, "--", "sh", "-c", script], stdout=subprocess.PIPE) as running:
        assert running.stdout.readline() == b"ready\n"
        running.send_signal(signal.SIGUSR1)
        assert running.stdout.readline() == b"usr1\n"
        running.terminate()
        assert running.stdout.readline() == b"node/node1\n"
    assert running.returncode == 9
    assert leftovers(scratch) == ({}, [])


@pytest.mark.soak
def test_killing_bide_ends_the_command_too(scratch):
    command = [*BIDE, "--", "sh", "-c", f"{LITTER} echo ready; sleep 600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
        assert running.stdout.readline() == b"ready\n"
        running.kill()
    eventually(lambda: leftovers(scratch) == ({}, []), 30)


@pytest.mark.soak
def test_ctrl_c_ends_everything(scratch):
    with Terminal("--", "sh", "-c", f"{LITTER} echo ready; sleep 600") as terminal:
        terminal.expect("ready")
        terminal.type("\x03")
        assert terminal.process.wait(60) == 130
    assert leftovers(scratch) == ({}, [])


def test_ctrl_c_during_start_up_ends_everything(scratch):
    with Terminal("--", "sleep", "600") as terminal:
        eventually(lambda: list(scratch.glob("*/kube-apiserver.log")), 250)
        terminal.type("\x03")
        assert terminal.process.wait(60) == 130
    assert leftovers(scratch) == ({}, [])


@pytest.mark.soak
def test_an_interactive_shell_keeps_its_cluster_through_ctrl_c(scratch):
    with Terminal("--", "bash", "--norc", "--noprofile", "+o", "history") as terminal:
        terminal.type("sleep 600 & sh -c 'echo at $((1 + 1)); exec sleep 600'\n")
        terminal.expect("at 2")
        terminal.type("\x03")
        terminal.expect("^C")
        terminal.type("echo status $?; kubectl get nodes -o name; exit 4\n")
        terminal.expect("node/node1")
        assert terminal.process.wait(60) == 4
    assert "status 130" in terminal.screen
    assert "no job control" not in terminal.screen
    assert leftovers(scratch) == ({}, [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no command to run"),
        (["--"], "no command to run"),
        (["--", "no-such-program"], "'no-such-program': command not found"),
        (["--", os.devnull], "not executable"),
        (["--cpu=lots", "--", "true"], "cpu: 'lots' is not a quantity"),
    ],
)
def test_bad_usage_fails_in_one_line_before_anything_is_installed(scratch, arguments, cause):
    done = bide(*arguments, env=os.environ | {"XDG_CACHE_HOME": str(scratch)})
    (line,) = done.stderr.splitlines()
    assert (done.returncode, cause in line) == (2, True), line
    assert leftovers(scratch) == ({}, [])


def test_without_the_extra_one_line_says_what_to_install():
    hide = "import sys; sys.modules.update(rattler=None, cryptography=None, rich=None)"
    command = [sys.executable, "-c", f"{hide}; {MAIN}", "sandbox", "--", "true"]
    done = subprocess.run(command, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert "py-rattler, cryptography, rich: run pip install '.[sandbox]'" in line
