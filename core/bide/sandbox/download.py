"""The installer that `programs.install` runs: `download.py PREFIX DOWNLOADS SPEC...`.

On failure it prints the cause and exits 1.
"""

import asyncio
import os
import platform
import sys
import threading
from pathlib import Path

import rattler
from rattler.exceptions import InvalidMatchSpecError, SolverError


async def _install(prefix: Path, downloads: Path, specs: list[str]) -> None:
    config = rattler.Config.from_toml('tls-root-certs = "system"')
    client = rattler.Client.from_config(config)
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "repodata", client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=downloads / "packages", client=client, show_progress=False
    )


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _main(prefix: str, downloads: str, *specs: str) -> str:
    """Return what went wrong, or nothing."""
    names = ", ".join(specs)
    try:
        asyncio.run(_install(Path(prefix), Path(downloads), list(specs)))
    except InvalidMatchSpecError as error:
        return f"not a list of conda packages: {names}: {error}"
    except SolverError as error:
        return f"conda-forge has no {names} for {sys.platform} on {platform.machine()}: {error}"
    except Exception as error:  # rattler's errors share no base class
        return f"cannot download {names} from conda-forge: {error}"
    return ""


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    problem = _main(*sys.argv[1:])
    print(problem, flush=True)
    os._exit(bool(problem))  # rattler's threads can crash an orderly shutdown
