"""A Workflow with its status, as JSON or YAML."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from bide.adapter import Metadata
from bide.adapter.pastes import Detail, InputError, Sighting, convert
from bide_argo.pastes.steps import FAILED, OF_OTHERS, sighting_of, suspension
from bide_argo.why.messages import lock_wait
from bide_argo.why.nodes import NodeStatus, StoredWorkflow, Tree


def read_workflow(document: dict[str, Any]) -> list[Sighting] | None:
    """A sighting of each step's last try. An older `argo get -o yaml` leaves out the kind."""
    status = document.get("status") or (document if "nodes" in document else None)
    if not isinstance(status, dict):
        return None
    has_nodes = isinstance(status.get("nodes"), dict) or "compressedNodes" in status
    if document.get("kind", "Workflow" if has_nodes else "") != "Workflow":
        return None
    meta = convert(document.get("metadata") or {}, Metadata)
    try:
        workflow = StoredWorkflow(meta, document.get("spec"), _with_names(status))
        tree = Tree(workflow)
        if tree.unread:
            raise InputError(f"workflow {meta.name}: {tree.unread}; paste what argo get prints")
        return list(_steps(tree, meta.namespace))
    except InputError:
        raise
    except (msgspec.ValidationError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"this is not a valid Workflow: {error}") from None


def _with_names(status: dict[str, Any]) -> dict[str, Any]:
    """People trim a long status to the fields that matter to them."""
    nodes = {
        key: {"id": key, "name": node.get("displayName") or key}
        | ({} if "children" in node else {"type": "Pod"})
        | _stated(node)
        for key, node in (status.get("nodes") or {}).items()
    }
    return _stated(status) | {"nodes": nodes}


def _stated(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _steps(tree: Tree, namespace: str) -> Iterator[Sighting]:
    status = tree.status
    last_tries = {name: tries[-1] for name, tries in tree.tasks().items()}
    for name, node in last_tries.items():
        yield _step(tree, node, namespace, tree.shown(name))
    is_explained = any(node.phase in FAILED for node in last_tries.values())
    if status.phase in FAILED and not is_explained:
        groups = (node.message for node in tree.by_id.values() if node.phase in FAILED)
        own = (said for said in (status.message, *groups) if said and not OF_OTHERS.match(said))
        yield sighting_of(status.phase, next(own, status.message), namespace, step=tree.name)
    elif not status.finished and str(tree.spec.get("suspend")).lower() == "true":
        yield Sighting(suspension(tree.name), Detail.STEP, namespace, step=tree.name)
    elif not last_tries:
        yield sighting_of(status.phase or "Pending", status.message, namespace, step=tree.name)


def _step(tree: Tree, node: NodeStatus, namespace: str, name: str) -> Sighting:
    template = tree.template(node)
    image = (template.get("container") or template.get("script") or {}).get("image")
    image = image if isinstance(image, str) and "{{" not in image else ""
    pod = "" if node.type != "Pod" else tree.pod_of(node) if tree.name else node.id
    found = sighting_of(node.phase or "Pending", node.message, namespace, pod, name, image)
    if node.finished:
        return found
    if node.lock:
        return replace(found, seen=lock_wait(node.message, node.lock))
    return replace(found, seen=suspension(tree.name)) if node.type == "Suspend" else found
