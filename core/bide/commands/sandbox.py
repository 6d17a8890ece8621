"""Run a command with KUBECONFIG set to a private cluster."""

import argparse
import shutil
import signal
import sys
from pathlib import Path

from bide.sandbox import Sandbox, SandboxError, keeper
from bide.sandbox.programs import require_extra


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- CMD [ARG ...]"
    add = parser.add_argument
    add("--nodes", type=int, default=1, metavar="N", help="how many nodes (default: %(default)s)")
    add("--cpu", default="32", help="each node's processors (default: %(default)s)")
    add("--memory", default="128Gi", help="each node's memory (default: %(default)s)")
    add("--pods", type=int, default=1000, help="each node's room for pods (default: %(default)s)")
    add("--speed", type=float, default=1, help="divide the kubelet's back-off times by this")
    add(
        "--no-simulate",
        dest="simulate",
        action="store_false",
        help="keep the nodes Ready, but leave pod statuses for CMD to write",
    )
    add("cmd", nargs=argparse.REMAINDER, metavar="CMD", help="what to run, such as bash")


def run(args: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise SandboxError("bide sandbox runs only on Linux")
    require_extra()
    command = args.cmd[1:] if args.cmd[:1] == ["--"] else args.cmd
    _check(command)
    sandbox = Sandbox(
        nodes=args.nodes,
        cpu=args.cpu,
        memory=args.memory,
        pods=args.pods,
        simulate=args.simulate,
        speed=args.speed,
    )
    # Unwinding, rather than dying, means that all is gone by the time that we exit.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
    with sandbox:
        return keeper.run(command, sandbox.environ)


def _check(command: list[str]) -> None:
    if not command:
        raise SandboxError("no command to run; try: bide sandbox -- kubectl get nodes")
    name = command[0]
    if name != "kubectl" and not shutil.which(name):
        cause = "not executable" if "/" in name and Path(name).exists() else "command not found"
        raise SandboxError(f"cannot run {name!r}: {cause}")
