"""The policy that a workflow carries to its pods, in the annotation `bide/policy`."""

import json

from bide.adapter import FORMAT_VERSION, POLICY_ANNOTATION, Policy, read_stored
from bide_argo.workflows.manifest import Data, Manifest, Topic, annotate, section


def policy_of(manifest: Manifest, template: Data) -> Policy:
    """The policy of a template's pods: its own annotation over its workflow's."""
    own = read_stored(_stored(template, "metadata")).policy
    return own.over(read_stored(_stored(manifest.spec, "podMetadata")).policy)


def store_policy(manifest: Manifest, given: Policy) -> None:
    """Put the given options over those that the workflow has, known to this release or not."""
    spec = manifest.spec
    text = _stored(spec, "podMetadata")
    is_reference = spec.get("workflowTemplateRef")
    # Under `templateReferencing` Argo rejects podMetadata in a reference, so add none for nothing.
    if given.given or (text is None and spec and not is_reference):
        if text is not None and _options(text) is None:
            problem = f"its {POLICY_ANNOTATION} cannot be read, and the given policy replaces it"
            manifest.note("", Topic.UNRESOLVED, problem)
        options = (_options(text or "") or {}) | json.loads(given.to_json())
        ordered = {"version": options.pop("version"), **dict(sorted(options.items()))}
        text = json.dumps(ordered, separators=(",", ":"))
        after = "entrypoint" if "entrypoint" in spec else _before(spec, "templates")
        if spec:
            annotate(spec, "podMetadata", POLICY_ANNOTATION, text, after=after)
    if problem := read_stored(text).problem:
        manifest.note("", Topic.UNRESOLVED, f"{problem}; it stays in the file")
    if is_reference and text is not None:
        problem = (
            "a policy in its template wins over this one, and a controller with "
            "templateReferencing rejects the podMetadata that carries it"
        )
        manifest.note("", Topic.UNRESOLVED, problem)


def _stored(data: Data, holder: str) -> str | None:
    text = section(data, holder, "annotations").get(POLICY_ANNOTATION)
    return None if text is None else str(text)


def _options(text: str) -> Data | None:
    """Every option of a stored policy, or None if it is not in the format that we write."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    is_ours = isinstance(found, dict) and found.get("version", FORMAT_VERSION) == FORMAT_VERSION
    return found if is_ours else None


def _before(data: Data, key: str) -> str | None:
    keys = list(data)
    return keys[keys.index(key) - 1] if key in keys[1:] else None
