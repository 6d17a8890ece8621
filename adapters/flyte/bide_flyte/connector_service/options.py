"""The connector's part in `bide serve`. Every `bide` command loads this, so it imports little."""

import argparse
from collections.abc import Coroutine
from typing import Any

from bide.adapter import (
    ATTEMPT_LABEL,
    EXITED,
    Action,
    BideError,
    Cause,
    Diagnosis,
    Observation,
    diagnose_builtin,
    excerpt,
)
from bide.adapter.commands import parse_address
from bide_flyte import NEEDS
from bide_flyte.contract import PRIMARY_ANNOTATION, SYSTEM_ERROR, ErrorKind, Report

DEFAULT_ADDRESS = "127.0.0.1:8000"

_SYSTEM_ERROR = Cause(
    SYSTEM_ERROR,
    "flytekit failed outside the task's own code.",
    Action.RESUBMIT,
    budget="unknown_resubmits",
)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--connector",
        metavar="[HOST:]PORT",
        nargs="?",
        const=DEFAULT_ADDRESS,
        type=_address,
        help=f"run Flyte's Bide tasks, with a gRPC server there (default: {DEFAULT_ADDRESS})",
    )
    parser.add_argument(
        "--connector-logs",
        metavar="URL",
        default="",
        help="a link for Flyte's console, with {namespace} and {pod} or {attempt} in it",
    )


def service(args: argparse.Namespace, server: Any) -> Coroutine[Any, Any, None] | None:
    return _serve(args, server) if args.connector else None


async def _serve(args: argparse.Namespace, server: Any) -> None:
    try:
        from bide_flyte.connector_service.server import serve
    except ModuleNotFoundError as error:
        raise BideError(f"--connector needs {NEEDS} ({error})") from None
    await serve(server, args.connector, args.flyte_config, args.connector_logs)


def diagnose_system_error(observation: Observation) -> Diagnosis | None:
    """Flyte would spend a system retry on this error, but a connector cannot ask for one.

    Any application can write such a report. So it counts only from the primary container of the
    connector's own pod, and only if the platform has nothing to say about the ending.
    """
    pod = observation.pod
    if not pod or ATTEMPT_LABEL not in pod.metadata.labels:
        return None
    primary = pod.metadata.annotations.get(PRIMARY_ANNOTATION)
    for status in pod.status.container_statuses:
        ended = status.state.terminated if status.name == primary else None
        report = Report.decode(ended.message) if ended else None
        if (
            report
            and report.kind is ErrorKind.SYSTEM
            and diagnose_builtin(observation).cause is EXITED
        ):
            hint = "If this repeats, check that the pod can reach Flyte's storage."
            return Diagnosis(_SYSTEM_ERROR, excerpt(report.text, 300), hint)
    return None


def _address(text: str) -> str:
    """The type of `--connector`. It has no authentication, so the host may not be left empty."""
    if not (found := parse_address(text)) or not found.host:
        raise argparse.ArgumentTypeError(
            f"{text!r} is no address; write 8000 for loopback, or 0.0.0.0:8000 for every interface"
        )
    return str(found)
