"""Flyte's part in `bide manifests`, and the connector's permissions."""

import argparse
import json
import re
from pathlib import Path

from bide.adapter import BideError
from bide.adapter.deploy import (
    FILES,
    RUNNER,
    Part,
    Permission,
    Port,
    Settings,
    namespace_name,
    pods_of,
)
from bide_flyte.backend import read_backend
from bide_flyte.config import FlyteConfig
from bide_flyte.connector_service.defaults import read_defaults
from bide_flyte.spot import spot_settings

CONNECTOR = Part(
    "connector",
    (Permission("flyteworkflows.flyte.lyft.com", ("get",), "Check each caller's run"), *RUNNER),
)

CONNECTOR_LOGS = Part(
    "connector-logs",
    (Permission("pods/log", ("get",), "Put the end of a failed task's log in its error"),),
    without="a failed task's error has only the 2 KiB of its log that the kubelet keeps",
)

_PORT = 8000
# The pods that hold propeller, as Flyte's charts name them.
_PROPELLERS = {
    "key": "app.kubernetes.io/name",
    "operator": "In",
    "values": ["flytepropeller", "flyte-binary"],
}
_WORD = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_LABEL = re.compile(rf"((?:[a-z0-9][-a-z0-9.]*/)?{_WORD})=({_WORD})", re.ASCII)


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("Flyte")
    group.add_argument("--connector", action="store_true", help="add the connector")
    group.add_argument("--connector-logs", metavar="URL", help="as for `bide serve`")
    group.add_argument(
        "--propeller-namespace",
        metavar="NS",
        type=namespace_name,
        help="only propeller, in this namespace, is admitted to the connector (default: flyte)",
    )
    group.add_argument(
        "--propeller-label",
        metavar="KEY=VALUE",
        type=_label,
        action="append",
        default=[],
        help="a label of propeller's pods (default: as in Flyte's charts)",
    )
    group.add_argument(
        "--flyte-config",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="the backend's configuration; only the settings that bide reads are copied",
    )


def settings(args: argparse.Namespace) -> Settings:
    flags, ports, files = [], [], {}
    if args.flyte_config:
        flags.append(f"--flyte-config={FILES}/flyte.yaml")
        files["flyte.yaml"] = _extract(args.flyte_config)
    if args.connector:
        if args.observe:
            raise BideError("an observer runs no pods: drop --observe or --connector")
        flags.append(f"--connector=0.0.0.0:{_PORT}")
        flags += [f"--connector-logs={args.connector_logs}"] if args.connector_logs else []
        given = {"matchLabels": dict(args.propeller_label)}
        pods = given if args.propeller_label else {"matchExpressions": [_PROPELLERS]}
        propeller = pods_of(args.propeller_namespace or "flyte") | {"podSelector": pods}
        ports.append(Port("connector", _PORT, (propeller,)))
    elif args.connector_logs or args.propeller_namespace or args.propeller_label:
        raise BideError(
            "--connector-logs, --propeller-namespace and --propeller-label need --connector"
        )
    return Settings(tuple(flags), tuple(ports), files)


def _extract(files: list[Path]) -> str:
    """Only what the server reads. The rest holds the passwords of Flyte's database and storage."""
    config = read_backend(files).as_config()
    defaults = read_defaults(files).items()
    config["plugins"]["k8s"] |= {f"default-{field}": values for field, values in defaults}
    config["plugins"]["k8s"] |= spot_settings(FlyteConfig(files))
    return json.dumps(config, ensure_ascii=False)


def _label(text: str) -> tuple[str, str]:
    if not (found := _LABEL.fullmatch(text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is no label; write KEY=VALUE")
    return found[1], found[2]
