"""The templates that one Workflow can run, gathered from its spec and from its libraries.

Argo keeps a copy of each library template that it meets in `status.storedTemplates`, and of a
`workflowTemplateRef`'s spec in `status.storedWorkflowTemplateSpec`. If a copy is there already, it
runs that. So bide puts hardened copies there, and changes no library. Argo's own clients send such
copies with a new Workflow, so one that is there is taken in place of the library's.
"""

from collections import Counter
from collections.abc import Iterator

import msgspec

from bide.adapter.mutate import Unchanged
from bide_argo.hardening.revisits import JOIN_ROLE
from bide_argo.hardening.rewrite import checked
from bide_argo.mutating.reading import Controller, Reference
from bide_argo.workflows.manifest import (
    MOST_TEMPLATES,
    Data,
    Manifest,
    calls,
    fresh,
    hooks,
    record,
    section,
)
from bide_argo.workflows.merge import patched

_STORED, _STORED_SPEC = "storedTemplates", "storedWorkflowTemplateSpec"
_MOST_LIBRARIES, _ALL_LIBRARIES = 32, 4 * 2**20
_SECURE = "under templateReferencing: Secure, Argo refuses a changed copy of its WorkflowTemplate"
_NAMESAKES = "two of its inline steps have one name, and Argo keeps one template for both"


class Closure:
    """A workflow and its libraries, each as a manifest of only the templates that can run.

    Give `add` each library that `missing` names, until it names none.
    """

    def __init__(self, workflow: Data, controller: Controller) -> None:
        self._workflow, self._controller = checked(workflow).data, controller
        self._bodies: dict[Reference, bytes | None] = {}
        self._libraries: dict[Reference, Data] = {}
        # The spec whose templates the workflow calls by name: its own, or its WorkflowTemplate's.
        self._home: Data = {}
        self.runner = Manifest({})
        self.libraries: dict[Reference, Manifest] = {}

    def add(self, reference: Reference, body: bytes | None) -> None:
        self._bodies[reference] = body
        if sum(len(each or b"") for each in self._bodies.values()) > _ALL_LIBRARIES:
            raise Unchanged(f"the templates that it refers to are above {_ALL_LIBRARIES >> 20} MiB")

    def missing(self) -> list[Reference]:
        """The libraries that must be read before more can be told."""
        root = self._root
        lacking = [root] if root and root not in self._bodies else self._gather()
        if len(self._bodies) + len(lacking) > _MOST_LIBRARIES:
            raise Unchanged(f"it refers to more than {_MOST_LIBRARIES} WorkflowTemplates")
        return lacking

    def write_back(self) -> None:
        """Put the templates, as they now are, where Argo will look for them."""
        if not self.runner.refuses:
            self._write_own_templates()
        for reference, library in self.libraries.items():
            if not library.refuses:
                self._status().setdefault(_STORED, {}).update(_as_stored(reference, library))

    @property
    def _root(self) -> Reference | None:
        reference = section(self._workflow, "spec", "workflowTemplateRef")
        return Reference.of(reference) if reference else None

    def _gather(self) -> list[Reference]:
        self._start()
        own = {each["name"]: each for each in self._home.get("templates") or ()}
        starts = [
            {"template": self.runner.spec.get("entrypoint")},
            *hooks(self.runner.spec).values(),
        ]
        pending: list[tuple[Reference | None, Data]] = [(None, call) for call in starts]
        seen: set[tuple[Reference | None, str]] = set()
        lacking: dict[Reference, None] = {}
        for holder, call in pending:
            if not (template := call.get("inline")):
                if reference := call.get("templateRef"):
                    holder, call = Reference.of(reference), reference
                if (holder, name := str(call.get("template"))) in seen:
                    continue
                seen.add((holder, name))
                if holder is None and "{{" in name:  # it may be any of them
                    pending += ((None, {"template": each}) for each in own)
                if holder and holder not in self._bodies and "{{" not in holder.name:
                    lacking[holder] = None
                if not (template := self._from_library(holder, name) if holder else own.get(name)):
                    continue
                (self.libraries[holder] if holder else self.runner).spec["templates"].append(
                    template
                )
            for each in calls(template):
                pending += ((holder, step) for step in (each, *hooks(each).values()))
        for library in () if lacking else self.libraries.values():
            checked(library.data)
            names = Counter(name for each in library.templates for name, _ in _inlined(each))
            library.obstacle = _NAMESAKES if max(names.values(), default=1) > 1 else ""
        return list(lacking)

    def _start(self) -> None:
        """Make the runner: the workflow as its controller will see it, with no templates yet."""
        spec, defaults = section(self._workflow, "spec"), self._controller.defaults
        self._home, about = spec, []
        if root := self._root:
            if not (body := self._bodies[root]):
                raise Unchanged(f"its {root.kind} {root.name} does not exist")
            library = msgspec.json.decode(body)
            library["spec"] = section(self._workflow, "status", _STORED_SPEC) or library.get("spec")
            self._home, about = checked(library).spec, [section(library, "metadata")]
        shared = {each.get("name") for each in section(defaults, "spec").get("templates") or ()}
        if any(each["name"] in shared for each in self._home.get("templates") or ()):
            raise Unchanged("its controller's workflowDefaults change one of its templates")
        joined: Data = {}
        for layer in (section(defaults, "spec"), self._home, spec):
            joined = patched(joined, layer | {"templates": None, "workflowTemplateRef": None})
        metadata: Data = {}
        own = section(self._workflow, "metadata")
        for layer in (
            section(defaults, "metadata"),
            *about,
            own,
            section(joined, "workflowMetadata"),
        ):
            metadata = patched(metadata, {key: layer.get(key) for key in ("labels", "annotations")})
        data = {"kind": "Workflow", "metadata": metadata, "spec": joined | {"templates": []}}
        self.runner, self.libraries = Manifest(data), {}
        self.runner.obstacle = _SECURE if root and self._controller.is_secure else ""

    def _from_library(self, reference: Reference, name: str) -> Data | None:
        if not (body := self._bodies.get(reference)):
            return None
        if reference not in self._libraries:
            self._libraries[reference] = checked(msgspec.json.decode(body)).data
        library = self._libraries[reference]
        if reference not in self.libraries:
            data = library | {"kind": reference.kind, "spec": {"templates": []}}
            self.libraries[reference] = Manifest(data)
        if stored := section(self._workflow, "status", _STORED, reference.key(name)):
            return dict(fresh(stored))
        for template in section(library, "spec").get("templates") or ():
            if template["name"] == name:
                # Argo adds the library's podMetadata only to a template that it fetches itself.
                shared = section(library, "spec", "podMetadata")
                metadata = patched(shared, section(template, "metadata"))
                return dict(fresh(template | ({"metadata": metadata} if metadata else {})))
        return None

    def _write_own_templates(self) -> None:
        """They were edited in place, so only the new ones must be added."""
        templates = self._home.setdefault("templates", [])
        known = set(map(id, templates))
        added = [each for each in self.runner.templates if id(each) not in known]
        if {each["name"] for each in added} & {each["name"] for each in templates}:
            raise Unchanged("it has a template with the name of one that bide must add")
        if len(templates) <= MOST_TEMPLATES < len(templates) + len(added):
            raise Unchanged(f"Argo allows {MOST_TEMPLATES} templates, and bide must add one more")
        templates += added
        if self._root:
            self._store_spec()

    def _store_spec(self) -> None:
        # Argo joins the workflow's own spec and its defaults to the copy if the two differ in
        # `suspend`, and the workflow's value wins.
        self._home.pop("suspend", None)
        if not self._workflow["spec"].get("suspend"):
            self._home["suspend"] = True
        self._status()[_STORED_SPEC] = self._home
        # It adds the defaults' metadata only if it makes the copy itself.
        for key in ("labels", "annotations"):
            for name, value in section(self._controller.defaults, "metadata", key).items():
                if not isinstance(value, str):
                    raise Unchanged(f"{name} in its controller's workflowDefaults needs quotes")
                self._workflow["metadata"].setdefault(key, {}).setdefault(name, value)

    def _status(self) -> Data:
        status: Data = self._workflow.setdefault("status", {})
        return status


def _as_stored(reference: Reference, library: Manifest) -> Iterator[tuple[str, Data]]:
    joins = {each["name"] for each in library.templates if record(each).get("role") == JOIN_ROLE}
    for template in library.templates:
        # Argo looks for a plain name in the library itself, and for a reference among the copies.
        for call in (each for each in calls(template) if each.get("template") in joins):
            scope = {"clusterScope": True} if reference.is_cluster else {}
            call["templateRef"] = {
                "name": reference.name,
                "template": call.pop("template"),
                **scope,
            }
        yield reference.key(template["name"]), template
        yield from ((reference.key(f"inline/{name}"), each) for name, each in _inlined(template))


def _inlined(template: Data) -> Iterator[tuple[str, Data]]:
    """The inline templates at any depth, each with the name of its step."""
    for call in calls(template):
        if inline := call.get("inline"):
            yield call["name"], inline
            yield from _inlined(inline)
