"""A Workflow that `argo resubmit --memoized` has made, which comes with its earlier run's nodes."""

from collections.abc import Collection

from bide_argo.workflows.manifest import Data, section

# How the message begins of a pod that succeeded in the earlier run.
_KEPT = "original pod: "


def _nodes(workflow: Data) -> dict[str, Data]:
    nodes = section(workflow, "status", "nodes")
    return {key: section(nodes, key) for key in nodes}


def ran_bare(workflow: Data, templates: Collection[str | None]) -> bool:
    """Whether any of these templates ran with no Retry node. Argo cannot add one afterwards."""
    return any(
        (section(node, "templateRef").get("template") or node.get("templateName")) in templates
        for node in _nodes(workflow).values()
        if node.get("type") == "Pod" or _is_kept(node)
        if not section(node, "nodeFlag").get("retried")
    )


def keep_successes(workflow: Data) -> bool:
    """Close the Retry node of each step that succeeded, and say whether there was any.

    Argo reopens every Retry node, and every attempt that failed before the one that succeeded.
    """
    nodes, closed = _nodes(workflow), False
    for node in nodes.values():
        children = node.get("children") or () if node.get("type") == "Retry" else ()
        attempts = [nodes[x] for x in children if section(nodes, x, "nodeFlag").get("retried")]
        if attempts and _is_kept(last := attempts[-1]):
            for failed in attempts[:-1]:
                failed.update(type="Skipped", phase="Skipped", message=last["message"])
            node["phase"], closed = "Succeeded", True
    return closed


def _is_kept(node: Data) -> bool:
    return node.get("type") == "Skipped" and str(node.get("message")).startswith(_KEPT)
