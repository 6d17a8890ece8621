"""The two processes that hold a lab's namespaces: `keeper.py FOLDER`.

The keeper stays outside. Its child, the init, is process 1 inside, and lives until standard input
closes, which happens however the lab's owner ends. The kernel then kills every process of the lab
and drops its mounts and network, and the keeper removes the cgroups and the folder.

The init prints its process id once the namespaces are ready.
"""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

NODE = "node1"
HOST = "198.51.100.1"  # The node's address, which is also that of the `kubernetes` Service.
MEMORY = "/run/lab"  # A tmpfs that only the lab sees.
NAMESPACES = ("--net", "--mount", "--uts", "--ipc", "--cgroup")

# The kubelet insists on these. It is shown private copies, so the machine's own stay as they are.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def sh(*argv: object) -> None:
    subprocess.run([str(word) for word in argv], check=True, stdout=sys.stderr)


def hierarchies() -> list[tuple[Path, str, str]]:
    """The mount point, type and options of each cgroup hierarchy."""
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    return [(Path(m[1]), m[2], m[3]) for m in mounts if m[2] in ("cgroup", "cgroup2")]


def cgroup_parents() -> list[Path]:
    """Where the lab's cgroups go: under ours in version 1, so that our limits bind the lab too.

    In version 2 they go at the top: the children of a cgroup with processes get no controllers.
    """
    ours = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    parents = []
    for point, _, options in hierarchies():
        mine = [path for _, names, path in ours if names.split(",")[0] in options.split(",")]
        below = point / mine[0].lstrip("/") if mine else point
        parents.append(below if below.is_dir() else point)
    return parents


def make_cgroup(group: Path) -> None:
    group.mkdir()
    for name in ("cpuset.cpus", "cpuset.mems"):  # A version 1 cpuset starts empty, and unusable.
        if (group / "tasks").exists() and (group / name).exists():
            (group / name).write_text((group.parent / name).read_text())


def remove_cgroup(group: Path) -> None:
    deadline = time.monotonic() + 120
    while group.exists() and time.monotonic() < deadline:
        for child, _, _ in os.walk(group, topdown=False):
            with contextlib.suppress(OSError):  # Busy until its last process has gone.
                Path(child).rmdir()
        if group.exists():
            time.sleep(0.1)


def joining(groups: list[Path]) -> str:
    """A shell script that runs its arguments in these cgroups."""
    moves = (f"echo 0 > {shlex.quote(str(group / 'cgroup.procs'))}\n" for group in groups)
    return f'set -e\n{"".join(moves)}exec "$@"\n'


def keep(folder: Path) -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(ending, lambda *_: None)
    groups = [parent / folder.name for parent in cgroup_parents()]
    try:
        for group in groups:
            make_cgroup(group)
            make_cgroup(group / "system")
        (folder / "join").write_text(joining([group / "system" for group in groups]))
        unshare = ["unshare", *NAMESPACES, "--pid", "--fork", "--kill-child"]
        myself = [sys.executable, "-I", __file__, str(folder)]
        subprocess.run(["sh", "-c", joining(groups), "sh", *unshare, *myself], check=False)
    finally:
        for group in groups:
            remove_cgroup(group)
        shutil.rmtree(folder)


def remount_cgroups() -> None:
    """Show the lab's own cgroups as the roots, so that containerd makes its own below them."""
    for point, kind, options in hierarchies():
        sh("umount", point)
        sh("mount", "-t", kind, "-o", options, kind, point)
        (point / "system/cgroup.procs").write_text("0")
        if kind == "cgroup2":
            for controller in (point / "cgroup.controllers").read_text().split():
                (point / "cgroup.subtree_control").write_text(f"+{controller}")


def shadow(folder: Path, target: Path, text: str) -> None:
    if target.exists():
        copy = folder / f"shadow-{target.name}"
        copy.write_text(text + "\n")
        sh("mount", "--bind", copy, target)


def init(folder: Path) -> None:
    outer_pid = Path("/proc/self").readlink()
    sh("mount", "-t", "proc", "proc", "/proc")
    remount_cgroups()
    socket.sethostname(NODE)
    sh("ip", "link", "set", "lo", "up")
    sh("ip", "address", "add", f"{HOST}/32", "dev", "lo")  # There is no route out.
    shadow(folder, Path("/etc/hosts"), f"127.0.0.1 localhost\n{HOST} {NODE}")
    shadow(folder, Path("/etc/resolv.conf"), "nameserver 127.0.0.1")
    for name, value in KERNEL_SETTINGS.items():
        shadow(folder, Path("/proc/sys", name), str(value))
    for private in ("/run", MEMORY, "/var/log", "/var/lib/cni"):
        sh("mount", "--mkdir", "-t", "tmpfs", "tmpfs", private)
    # Volumes go on disk: Argo copies its executor, over 100 MB, into one for each pod.
    (folder / "volumes").mkdir()
    sh("mount", "--mkdir", "--bind", folder / "volumes", "/var/lib/kubelet")
    sh("mount", "--make-rshared", "/")

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps orphans for us.
    print(outer_pid, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    (init if os.getpid() == 1 else keep)(Path(sys.argv[1]))
