"""Flyte 2's answers to bide's hooks. Every `bide` command loads this, so it imports little."""

import argparse

import pluggy

from bide.adapter import (
    Lineage,
    Mark,
    Pod,
    Replacement,
    RunKind,
    Step,
    Task,
    Verdict,
    format_duration,
    hookimpl,
)
from bide_flyte2 import pods
from bide_flyte2.backend import GRACE, Backend

_FLAG = "--flyte2-pull-grace"


@hookimpl
def bide_recognise(pod: Pod) -> Task | None:
    return pods.recognise(pod)


@hookimpl
def bide_claimant(pod: Pod) -> str | None:
    return pods.claimant_of(pod)


@hookimpl
def bide_lineage(pod: Pod, task: Task) -> Lineage | None:
    return pods.lineage(pod, task) if task.engine == pods.ENGINE else None


@hookimpl
def bide_run_kind() -> RunKind:
    from bide_flyte2.actions import ACTIONS

    return ACTIONS


@hookimpl
def bide_run_reader() -> object:
    from bide_flyte2.why import READER

    return READER


@hookimpl
def bide_mutation() -> object:
    from bide_flyte2.mutation import MUTATION

    return MUTATION


@hookimpl
def bide_serve_options(parser: argparse.ArgumentParser) -> None:
    from bide.adapter.commands import seconds

    parser.add_argument(
        _FLAG,
        metavar="TIME",
        type=seconds,
        default=GRACE,
        help="Flyte 2's image-pull-backoff-grace-period, if it is not the default of 3m",
    )


@hookimpl
def bide_manifests_options(parser: argparse.ArgumentParser) -> None:
    bide_serve_options(parser)


@hookimpl
def bide_manifests_settings(args: argparse.Namespace) -> object:
    from bide.adapter.deploy import Settings

    grace = args.flyte2_pull_grace
    return Settings(() if grace == GRACE else (f"{_FLAG}={format_duration(grace)}",))


@hookimpl
def bide_serve_configure(args: argparse.Namespace, plugins: pluggy.PluginManager) -> None:
    plugins.register(_Steering(Backend(getattr(args, "flyte2_pull_grace", GRACE))))


class _Steering:
    """The hooks that need the backend's settings."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @hookimpl
    def bide_end(self, pod: Pod, task: Task, mark: Mark, now: float) -> Step | None:
        return self._backend.end(pod, mark, now) if task.engine == pods.ENGINE else None

    @hookimpl
    def bide_replace(
        self, pod: Pod, task: Task, verdict: Verdict, since: float, now: float
    ) -> Replacement | None:
        is_ours = task.engine == pods.ENGINE
        return self._backend.replace(pod, verdict, since, now) if is_ours else None

    @hookimpl
    def bide_engine_deadline(
        self, pod: Pod, task: Task, verdict: Verdict, since: float
    ) -> float | None:
        is_ours = task.engine == pods.ENGINE
        return self._backend.reasons.gives_up_at(pod, verdict, since) if is_ours else None
