"""The Mutator's flag for Argo. Every `bide` command loads this, so it imports little."""

import argparse
import re

FLAG = "--argo-config-map"
CONFIG_MAP = "workflow-controller-configmap"
# Where Argo's own manifests, its Helm chart and Kubeflow put the controller's ConfigMap. No other
# place is searched, as a tenant could make one of that name.
USUAL_PLACES = (f"argo/{CONFIG_MAP}", f"argo/argo-workflows-{CONFIG_MAP}", f"kubeflow/{CONFIG_MAP}")

_PLACE = re.compile(r"([a-z0-9][-a-z0-9]{0,62})(?:/([a-z0-9][-a-z0-9.]{0,252}))?")


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        FLAG,
        metavar="NS[/NAME]",
        type=_place,
        action="append",
        default=[],
        help="with --mutate: the workflow controller's ConfigMap, once for each controller "
        "(default: the usual ones in argo and kubeflow)",
    )


def places(args: argparse.Namespace) -> list[tuple[str, str]]:
    """The namespace and name of each ConfigMap that may be a controller's."""
    given = dict.fromkeys(args.argo_config_map or USUAL_PLACES)
    return [(namespace, name) for namespace, _, name in (each.partition("/") for each in given)]


def _place(text: str) -> str:
    if not (found := _PLACE.fullmatch(text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is no NAMESPACE, and no NAMESPACE/NAME")
    return f"{found[1]}/{found[2] or CONFIG_MAP}"
