"""The keeper of a command: nothing that the command starts outlives it, or us. Linux only.

`run` starts a keeper, `_keeper OWNER_PID COMMAND...`, and the keeper starts the command. Orphans
pass to the keeper, so it can find and end them all, also after its owner has been killed.

With a terminal, all three stay in one process group, so Ctrl-C, Ctrl-Z, pipelines and a shell's
job control work as they would without us. Only the signals that the terminal did not send are
passed on. With no terminal the keeper has a group of its own, and everything is passed on.
"""

import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bide.sandbox.linux import adopt_orphans, signal_on_parent_death

_PASSED_ON = {
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}
_GRACE = 2  # seconds between SIGTERM and SIGKILL, for what the command leaves behind


def run(command: Sequence[str], environ: Mapping[str, str]) -> int:
    """Return the command's exit status as a shell would. Call it from a process's only thread."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", "bide.sandbox.keeper", str(os.getpid()), *command],
            env=environ,
            close_fds=False,  # the command inherits what we did, such as a shell's <(...)
            process_group=None if _has_terminal() else 0,
        )
        while keeper.poll() is None:
            received = signal.sigwaitinfo(_AWAITED)
            from_keyboard = received.si_code > 0 and received.si_signo != signal.SIGHUP
            if received.si_signo in _PASSED_ON and not from_keyboard:
                keeper.send_signal(received.si_signo)
        return _as_shell(keeper.returncode)
    finally:
        while signal.sigtimedwait(_AWAITED, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _as_shell(code: int) -> int:
    return 128 - code if code < 0 else code


def _descendants() -> dict[int, int]:
    """The process group of each process below this one, parents first."""
    children = defaultdict(list)
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            _, parent, group = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:3]
            children[int(parent)].append((int(entry.name), int(group)))
    found = children.pop(os.getpid(), [])
    for pid, _ in found:
        found.extend(children.pop(pid, []))
    return dict(found)


def _send(number: int, pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _reap() -> dict[int, int]:
    """The exit status of each child that has ended."""
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended


def _wait(child: int, owner: int) -> int:
    while child not in (ended := _reap()):
        if os.getppid() != owner:
            return 1
        received = signal.sigwaitinfo(_AWAITED)
        if received.si_signo in _PASSED_ON and received.si_pid == owner:
            # Like a terminal, tell the whole job: a shell script heeds SIGINT only with its child.
            groups = _descendants()
            for pid, group in groups.items():
                if group == groups.get(child):
                    _send(received.si_signo, pid)
    return _as_shell(ended[child])


def _end_descendants() -> None:
    began = time.monotonic()
    for pid in _descendants():
        _send(signal.SIGTERM, pid)
    # The limit is for a process that we may not signal, such as one started through sudo.
    while (left := _descendants()) and time.monotonic() < began + 5 * _GRACE:
        if time.monotonic() > began + _GRACE:
            for pid in left:
                _send(signal.SIGKILL, pid)
        time.sleep(0.02)
        _reap()


def _main(owner: str, *command: str) -> int:
    adopt_orphans()
    signal_on_parent_death(signal.SIGCHLD)  # which only wakes `_wait`
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        child = os.posix_spawnp(
            command[0], command, os.environ, setsigmask=(), setsigdef=ignored_by_python
        )
    except OSError as error:
        print(f"bide: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        return 126
    try:
        return _wait(child, int(owner))
    finally:
        _end_descendants()


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
