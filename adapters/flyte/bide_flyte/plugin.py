"""Flyte's answers to bide's hooks. Every `bide` command loads this, so it imports little."""

import argparse
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import pluggy

from bide.adapter import (
    Diagnosis,
    Lineage,
    Mark,
    Observation,
    Pod,
    Replacement,
    RunKind,
    Spot,
    Standing,
    Step,
    Task,
    Verdict,
    hookimpl,
)
from bide_flyte import claimant, endings, pods, retries
from bide_flyte.backend import Backend
from bide_flyte.config import FlyteConfig
from bide_flyte.connector_service import options
from bide_flyte.spot import spot_of


@hookimpl
def bide_recognise(pod: Pod) -> Task | None:
    return pods.recognise(pod)


@hookimpl
def bide_claimant(pod: Pod) -> str | None:
    return claimant.claimant_of(pod)


@hookimpl
def bide_lineage(pod: Pod, task: Task) -> Lineage | None:
    return pods.lineage(pod, task) if task.engine == pods.ENGINE else None


@hookimpl
def bide_run_reader() -> object:
    from bide_flyte.why.reader import READER

    return READER


@hookimpl
def bide_paste_reader() -> object:
    from bide_flyte.pastes import READER

    return READER


@hookimpl
def bide_run_kind() -> RunKind:
    from bide_flyte.runs import KIND

    return KIND


@hookimpl
def bide_end(pod: Pod, task: Task, mark: Mark, now: float) -> Step | None:
    return endings.end(pod, mark, now, Backend()) if task.engine == pods.ENGINE else None


@hookimpl
def bide_check_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("Flyte")
    group.add_argument(
        "--flyte-config",
        metavar="FILE",
        action="append",
        default=[],
        help="the backend's configuration, or its ConfigMaps; the last wins",
    )
    group.add_argument("--flyte-version", metavar="X.Y.Z", help="default: 1.16.7 or later")
    group.add_argument("--max-parallelism", metavar="N", type=int, help="as for `pyflyte run`")


@hookimpl
def bide_check_reader(args: argparse.Namespace) -> object:
    from bide_flyte.check.reader import FlyteReader

    return FlyteReader(args)


@hookimpl
def bide_serve_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--flyte-config",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="Flyte's backend configuration, if it changes Flyte's grace periods or retries",
    )
    options.add_options(parser)


@hookimpl
def bide_serve_service(args: argparse.Namespace, server: Any) -> Coroutine[Any, Any, None] | None:
    return options.service(args, server)


@hookimpl
def bide_serve_part(args: argparse.Namespace) -> object:
    from bide_flyte.deploy import CONNECTOR

    return CONNECTOR if args.connector else None


@hookimpl(specname="bide_serve_part")
def bide_serve_part_for_logs(args: argparse.Namespace) -> object:
    from bide_flyte.deploy import CONNECTOR_LOGS

    return CONNECTOR_LOGS if args.connector else None


@hookimpl
def bide_mutation() -> object:
    from bide_flyte.mutation import MUTATION

    return MUTATION


@hookimpl
def bide_manifests_options(parser: argparse.ArgumentParser) -> None:
    from bide_flyte.deploy import add_options

    add_options(parser)


@hookimpl
def bide_manifests_settings(args: argparse.Namespace) -> object:
    from bide_flyte.deploy import settings

    return settings(args)


@hookimpl
def bide_diagnose(observation: Observation) -> Diagnosis | None:
    return options.diagnose_system_error(observation)


@hookimpl
def bide_serve_configure(args: argparse.Namespace, plugins: pluggy.PluginManager) -> None:
    config = FlyteConfig(args.flyte_config)
    plugins.register(WithBackend(Backend.of(config), spot_of(config)))


class WithBackend:
    """The hooks that need the backend's settings. They are asked before those above."""

    def __init__(self, backend: Backend, spot: Spot | None = None) -> None:
        self._backend, self._spot = backend, spot

    @hookimpl
    def bide_spot(self) -> Spot | None:
        return self._spot

    @hookimpl
    def bide_end(self, pod: Pod, task: Task, mark: Mark, now: float) -> Step | None:
        return endings.end(pod, mark, now, self._backend) if task.engine == pods.ENGINE else None

    @hookimpl
    def bide_replace(
        self, pod: Pod, task: Task, verdict: Verdict, since: float, now: float, standing: Standing
    ) -> Replacement | None:
        if task.engine != pods.ENGINE:
            return None
        return retries.replace(pod, verdict, since, now, standing.attempt, self._backend)

    @hookimpl
    def bide_engine_deadline(
        self, pod: Pod, task: Task, verdict: Verdict, since: float
    ) -> float | None:
        if task.engine != pods.ENGINE:
            return None
        return retries.gives_up_at(pod, verdict, since, self._backend)
