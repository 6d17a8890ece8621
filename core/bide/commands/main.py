"""The entry point of `bide`, which picks a subcommand and imports only that one."""

import argparse
import errno
import importlib
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from bide.commands.text import plain
from bide.errors import BideError
from bide.plugins import installed_plugins

_COMMANDS = {
    "check": ("bide.commands.check", "before a run, find what can never start or will starve"),
    "demo": ("bide.commands.demo", "watch bide at work, on a private cluster"),
    "explain": ("bide.commands.explain", "give the verdict on a pod or an API error"),
    "manifests": ("bide.commands.manifests", "print what to apply to run bide in a cluster"),
    "sandbox": ("bide.commands.sandbox", "run a command against a private cluster"),
    "serve": ("bide.commands.serve", "watch namespaces, and act on the verdicts"),
    "uninstall": ("bide.commands.uninstall", "remove bide, and leave no pod waiting for it"),
    "why": ("bide.commands.why", "show what a run or a namespace waits on, and until when"),
}
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            args = _parser(words[0] if words else "").parse_args(words)
            return int(args.run(args))
        finally:  # also after --help, which exits
            sys.stdout.flush()
    except BideError as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        _drop_output()
        return 141
    except OSError as error:
        if error.errno not in _WRITE_ERRORS:
            raise
        _drop_output()
        return _fail(f"{error.filename or 'the output'} cannot be written: {error.strerror}")


def _fail(message: str) -> int:
    with suppress(OSError):  # standard error may be on the same full disk
        print(f"bide: {plain(message)}", file=sys.stderr)
    return 2


def _drop_output() -> None:
    """Keep Python from trying the unwritten output again when it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser(chosen: str) -> argparse.ArgumentParser:
    commands = dict(_COMMANDS)
    for added in installed_plugins().hook.bide_commands():
        commands.update(added)
    parser = argparse.ArgumentParser(
        prog="bide", description="Is this task waiting, or has it failed?"
    )
    if chosen == "--version":
        from importlib.metadata import version

        parser.add_argument("--version", action="version", version=f"bide {version('bide')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module_name, summary) in sorted(commands.items()):
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name == chosen:
            module = importlib.import_module(module_name)
            module.configure(subparser)
            subparser.set_defaults(run=module.run)
    return parser
