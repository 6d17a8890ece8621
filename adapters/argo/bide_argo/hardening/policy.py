"""The policy that a workflow carries to its pods, in the annotation `bide/policy`."""

import json

from bide.adapter import FORMAT_VERSION, POLICY_ANNOTATION, Policy, SitePolicy, read_stored
from bide_argo.workflows.manifest import Data, Manifest, Topic, annotate, parse_json, section

NO_SITE = SitePolicy()


def policy_of(spec: Data, template: Data, site: SitePolicy = NO_SITE) -> Policy:
    """The policy of a template's pods: its own annotation, over its workflow's and the site's."""
    workflow = site.beneath(stored_policy(spec))
    return workflow.resolve_stored(_stored(template, "metadata")).policy


def stored_policy(spec: Data) -> str | None:
    """The text of a workflow's `bide/policy`, if it has one."""
    return _stored(spec, "podMetadata")


def is_versioned(text: str) -> bool:
    """Whether a release of bide wrote this policy. A person seldom gives a `version`."""
    return "version" in (_mapping(text) or ())


def store_policy(manifest: Manifest, given: Policy) -> None:
    """Put the given options over those that the workflow has, known to this release or not."""
    spec = manifest.spec
    text = stored_policy(spec)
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
    found = _mapping(text)
    return found if (found or {}).get("version", FORMAT_VERSION) == FORMAT_VERSION else None


def _mapping(text: str) -> Data | None:
    try:
        found = parse_json(text)
    except ValueError:
        return None
    return found if isinstance(found, dict) else None


def _before(data: Data, key: str) -> str | None:
    keys = list(data)
    return keys[keys.index(key) - 1] if key in keys[1:] else None
