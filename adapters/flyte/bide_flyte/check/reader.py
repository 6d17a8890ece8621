# mypy: disable-error-code="import-untyped"
"""Flyte's workflows and launch plans, as plans for `bide check`."""

import argparse
import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from bide.adapter import BideError
from bide.adapter.check import Place, Plan, Reader
from bide_flyte.check.backend import CheckedConfig
from bide_flyte.pods import ENGINE

_VERSION = re.compile(r"v?(\d+)\.(\d+)\.(\d+)")
_DEFAULT_PARALLELISM = 25


class FlyteReader(Reader):
    """The reader that finds Flyte's workflows and launch plans for `bide check`."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._settings = CheckedConfig([Path(file) for file in args.flyte_config])
        self._version = None
        if args.flyte_version is not None:
            if not (found := _VERSION.match(str(args.flyte_version))):
                raise BideError(f"--flyte-version {args.flyte_version}: write one like 1.16.8")
            self._version = tuple(map(int, found.groups()))
        if (limit := args.max_parallelism) is not None and (type(limit) is not int or limit < 1):
            raise BideError(f"--max-parallelism {limit}: it must be a whole number of 1 or more")
        self._limit: int | None = limit
        self._plans: dict[int, Plan] = {}
        self._known_plans: dict[str, object] | None = None
        self._kept: list[object] = []  # so that no id is used again

    def suspects(self, text: str, *, python: bool) -> bool:
        return python and ("flytekit" in text or "bide_flyte" in text)

    def importing(self) -> AbstractContextManager[object]:
        self._known_plans = dict(_launch_plans())
        return nullcontext()

    def read_objects(self, objects: Sequence[object], place: Place, *, whole: bool = False) -> int:
        try:
            return self._read(objects, place, whole) if "flytekit" in sys.modules else 0
        finally:
            # flytekit keeps launch plans by name, and would hand these to a later import.
            if self._known_plans is not None:
                for name in _launch_plans().keys() - self._known_plans.keys():
                    del _launch_plans()[name]
            self._known_plans = None

    def _read(self, objects: Sequence[object], place: Place, whole: bool) -> int:
        from flytekit import LaunchPlan
        from flytekit.core.reference_entity import ReferenceEntity
        from flytekit.core.workflow import WorkflowBase

        from bide_flyte.check.graph import place_of

        local = [each for each in objects if not isinstance(each, ReferenceEntity)]
        plans = [each for each in local if isinstance(each, LaunchPlan)]
        launched = {id(each.workflow) for each in plans}
        workflows = [w for w in local if isinstance(w, WorkflowBase) and id(w) not in launched]
        # A workflow that is only imported is checked as a part of those that call it.
        if whole and (own := [w for w in workflows if place_of(w, place).file == place.file]):
            workflows = own
        for each in (*plans, *workflows):
            if id(each) not in self._plans:
                self._kept.append(each)
                is_plan = isinstance(each, LaunchPlan)
                workflow = each.workflow if isinstance(each, LaunchPlan) else each
                self._plans[id(each)] = self._plan(workflow, each if is_plan else None, place)
        return len(plans) + len(workflows)

    def plans(self) -> list[Plan]:
        return list(self._plans.values())

    def _plan(self, workflow: Any, launch_plan: Any, place: Place) -> Plan:
        from bide_flyte.check.graph import Planner, metadata_of, place_of
        from bide_flyte.check.tasks import Launch

        options = launch_plan or workflow.default_options
        identity = getattr(getattr(options, "security_context", None), "run_as", None)
        launch = Launch(
            self._settings,
            self._version,
            self._limit
            or getattr(options, "max_parallelism", None)
            or self._settings.get("flyteadmin.maxParallelism", int)
            or _DEFAULT_PARALLELISM,
            getattr(identity, "k8s_service_account", None)
            or self._settings.get("flyteadmin.k8SServiceAccount"),
            metadata_of(options),
        )
        plan = Plan((launch_plan or workflow).name, ENGINE, place_of(workflow, place))
        Planner(plan, launch).add(workflow)
        return plan


def _launch_plans() -> dict[str, object]:
    flytekit = sys.modules.get("flytekit")
    return flytekit.LaunchPlan.CACHE if flytekit else {}
