"""What a workflow's spec says of a step's wait: its policy, and the timeouts that run meanwhile."""

import re
from collections.abc import Iterator

from bide.adapter import (
    POLICY_ANNOTATION,
    DurationError,
    Policy,
    format_duration,
    parse_duration,
    read_stored,
)
from bide.adapter.why import EngineLimit
from bide_argo.why.nodes import NodeStatus, Tree, parameter
from bide_argo.workflows.manifest import Data, section
from bide_argo.workflows.references import replace_tags

_EXIT_HANDLER = re.compile(r"\.onExit($|[.(\[])")


def policy_of(tree: Tree, node: NodeStatus) -> Policy:
    """The policy that the node's pod will have. As in Argo, one annotation replaces another."""
    sources = (
        section(tree.template(node), "metadata"),
        section(tree.spec, "templateDefaults", "metadata"),
        section(tree.spec, "podMetadata"),
    )
    texts = (section(source, "annotations").get(POLICY_ANNOTATION) for source in sources)
    text = next((text for text in texts if text is not None), None)
    return read_stored(None if text is None else _filled(tree, node, text)).policy


def workflow_limits(tree: Tree, node_name: str = "") -> list[EngineLimit]:
    """The workflow's `activeDeadlineSeconds`, if it has any. It spares an exit handler."""
    seconds, began = tree.spec.get("activeDeadlineSeconds"), tree.status.began
    if not (isinstance(seconds, int) and began) or _EXIT_HANDLER.search(node_name):
        return []
    return list(_limit(began, f"{seconds}s", "the workflow's activeDeadlineSeconds"))


def node_limits(tree: Tree, node: NodeStatus, *, retried: bool, has_pod: bool) -> list[EngineLimit]:
    """The timeouts that will end this unfinished node.

    Under a retry strategy Argo checks the template's only while it builds a pod. It then gives the
    pod what is left of `timeout`, as its `activeDeadlineSeconds`.
    """
    limits = workflow_limits(tree, node.name)
    if node.phase == "Pending" and node.began and not (retried and has_pod):
        template: Data = section(tree.spec, "templateDefaults") | tree.template(node)
        for field in ("timeout", "pendingTimeout"):
            text = _filled(tree, node, template.get(field) or "")
            limits += _limit(node.began, text, f"the template's {field}")
    return limits


def _limit(began: float, duration: str, setting: str) -> Iterator[EngineLimit]:
    try:
        span = parse_duration(duration)
    except DurationError:
        return
    yield EngineLimit(began + span.total_seconds(), f"{setting} of {format_duration(span)}")


def _filled(tree: Tree, node: NodeStatus, text: object) -> str:
    """The text, with the values of the node's inputs and of the workflow's parameters."""
    holders = {"inputs": node.inputs, "workflow": tree.spec.get("arguments")}

    def value(tag: re.Match[str]) -> str:
        scope, *path = tag[1].strip().split(".")
        found = parameter(holders.get(scope), path)
        return tag[0] if found is None else found

    return replace_tags(str(text), value)
