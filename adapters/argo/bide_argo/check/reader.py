"""Argo's YAML and Hera's objects, as plans for `bide check`."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from bide.adapter import BideError
from bide.adapter.check import Place, Plan, Reader, Step
from bide.adapter.commands import InputError
from bide_argo.check.pods import add_claims, add_pods
from bide_argo.check.protection import add_protection
from bide_argo.check.risks import Risks
from bide_argo.check.semaphores import add_semaphores
from bide_argo.check.walk import Walk
from bide_argo.hardening.files import File, read_file
from bide_argo.hardening.rewrite import checked
from bide_argo.hardening.splicer import YamlSource
from bide_argo.pods import ENGINE
from bide_argo.settings import settings_in
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.manifest import Data, HardenError, Manifest, Topic, section
from bide_argo.workflows.shape import CONTROLLER, check_shape

# From a template, or from a step or task if the flag is set, to its place.
Locator = Callable[[Data, bool], Place]

_LARGEST_CONFIG_MAP = 2**20


class ArgoReader(Reader):
    """The reader that collects Argo's workflows from a check's inputs, and plans each."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._namespace: str | None = args.namespace
        self._controller = read_controller(Path(args.argo_config)) if args.argo_config else None
        self._parameters = dict(map(_parameter, args.parameter))
        self._locators: dict[Manifest, Locator] = {}
        self._beside: set[tuple[str, str]] = set()
        self._config_maps: dict[tuple[str, str], Data] = {}
        self._submitted: list[object] = []

    def suspects(self, text: str, *, python: bool) -> bool:
        if python:
            return any(word in text for word in ("hera.", "from hera", "bide_argo"))
        return "argoproj.io" in text and "Workflow" in text

    def read_file(self, name: str, content: bytes) -> int:
        file = File(name, content, pods=True)

        def locate(data: Data, is_call: bool) -> Place:
            return Place(name, next(filter(None, map(file.source.line, data)), 1))

        self._locators |= dict.fromkeys(file.manifests, locate)
        for document in file.documents:  # a Secret in the same file is applied with the workflow
            if isinstance(document, dict):
                self._add_beside(document)
        return len(file.manifests)

    def _add_beside(self, document: Data) -> None:
        kind, metadata = str(document.get("kind")), section(document, "metadata")
        self._beside.add((kind, str(metadata.get("name"))))
        self._add_config_map(document)
        if kind == "PersistentVolume":  # its class need not exist
            self._beside.add(
                ("StorageClass", str(section(document, "spec").get("storageClassName")))
            )

    def read_other(self, text: str) -> None:
        if "ConfigMap" in text and len(text) <= _LARGEST_CONFIG_MAP:
            with suppress(HardenError):
                for document in YamlSource(text).documents():
                    self._add_config_map(document)

    def _add_config_map(self, document: object) -> None:
        """It may give a semaphore's size. Where two copies disagree, neither counts."""
        if isinstance(document, dict) and document.get("kind") == "ConfigMap":
            metadata, data = section(document, "metadata"), section(document, "data")
            key = str(metadata.get("namespace") or ""), str(metadata.get("name"))
            known = self._config_maps.get(key, {})
            self._config_maps[key] = known | {
                name: value if known.get(name, value) == value else None
                for name, value in data.items()
            }

    def importing(self) -> AbstractContextManager[object]:
        self._submitted = []
        if not find_spec("hera"):
            return nullcontext()
        from bide_argo.check.hera import submitting_nothing

        return submitting_nothing(self._submitted)

    def read_objects(self, objects: Sequence[object], place: Place, *, whole: bool = False) -> int:
        if "hera.workflows" not in sys.modules and not any(type(each) is dict for each in objects):
            return 0
        from bide_argo.check.hera import SourceLines, manifests_of

        origin = str(Path(place.file).absolute())
        try:
            found = manifests_of([*objects, *(self._submitted if whole else ())])
            for manifest in [checked(data, origin, pods=True) for data in found]:
                self._locators[manifest] = SourceLines(place, manifest).locate
        except (HardenError, InputError) as error:
            raise HardenError(f"{place}: {error}") from None
        return len(found)

    def plans(self) -> Iterator[Plan]:
        defaults = section(self._controller or {}, "workflowDefaults", "spec")
        catalog = Catalog(list(self._locators), defaults)
        risks = Risks(catalog, defaults, self._step)
        for manifest in catalog.manifests:
            whole = self._step(manifest, manifest.data, f"{manifest.kind} {manifest.name}", False)
            namespace = section(manifest.data, "metadata").get("namespace")
            plan = Plan(whole.name, ENGINE, whole.place, namespace, makes=set(self._beside))
            walk = Walk(catalog, manifest, defaults, self._step)
            runs = walk.runs(self._parameters, self._namespace or namespace)
            add_pods(plan, walk, runs, self._controller)
            risks.add(plan, whole, walk, runs)
            add_semaphores(plan, catalog, runs, self._config_maps)
            add_claims(plan, walk, runs, partial(self._step, walk.holder_of_claims))
            add_protection(plan, whole, walk, catalog)
            for note in manifest.notes:
                if note.topic is Topic.UNRESOLVED:
                    plan.note(whole, f"not checked: {note.text.partition(';')[0]}")
            yield plan

    def _step(self, holder: Manifest, data: Data, name: str, is_call: bool) -> Step:
        return Step(name.strip(), self._locators[holder](data, is_call))


def read_controller(path: Path) -> Data:
    """The settings in a file that has the controller's ConfigMap, or only those settings."""
    documents = read_file(path).documents
    objects = [each for each in documents if isinstance(each, dict)]
    maps = [each for each in objects if each.get("kind") == "ConfigMap"]
    maps = [each for each in maps if "controller" in json.dumps(each.get("metadata"))] or maps
    try:
        if maps:
            return dict(settings_in(section(maps[0], "data")))
        if not (config := next((each for each in objects if each.keys() & CONTROLLER), {})):
            raise HardenError("this is not the workflow controller's ConfigMap")
        check_shape(config, CONTROLLER, "config", pods=True)
    except HardenError as error:
        raise BideError(f"{path}: {error}") from None
    return dict(config)


def _parameter(setting: str) -> tuple[str, str]:
    name, equals, value = setting.partition("=")
    if not equals:
        raise BideError(f"--parameter {setting}: write NAME=VALUE")
    return name, value
