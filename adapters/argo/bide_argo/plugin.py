"""Argo's answers to bide's hooks. Every `bide` command loads this, so it imports little."""

import argparse
from collections.abc import Coroutine, Mapping
from typing import Any

from bide.adapter import (
    Diagnosis,
    Lineage,
    Mark,
    Observation,
    Pod,
    Replacement,
    RunKind,
    Step,
    Task,
    Verdict,
    hookimpl,
)
from bide_argo import claimant, executor, look_up, pods, runs
from bide_argo.mutating import options


@hookimpl
def bide_recognise(pod: Pod) -> Task | None:
    return pods.recognise(pod)


@hookimpl
def bide_diagnose(observation: Observation) -> Diagnosis | None:
    if observation.refusal is not None:
        return look_up.diagnose(observation.refusal.message)
    return executor.diagnose(observation)


@hookimpl
def bide_claimant(pod: Pod) -> str | None:
    return claimant.claimant_of(pod)


@hookimpl
def bide_lineage(pod: Pod, task: Task) -> Lineage | None:
    return pods.lineage(pod) if task.engine == pods.ENGINE else None


@hookimpl
def bide_run_reader() -> object:
    from bide_argo.why.reader import READER

    return READER


@hookimpl
def bide_paste_reader() -> object:
    from bide_argo.pastes.reader import READER

    return READER


@hookimpl
def bide_run_kind() -> RunKind:
    return runs.KIND


@hookimpl
def bide_end(pod: Pod, task: Task, mark: Mark) -> Step | None:
    return pods.end(pod, mark.verdict.message) if task.engine == pods.ENGINE else None


@hookimpl
def bide_replace(
    pod: Pod, task: Task, verdict: Verdict, since: float, now: float
) -> Replacement | None:
    return pods.replace(pod, verdict, since, now) if task.engine == pods.ENGINE else None


@hookimpl
def bide_idle_containers(pod: Pod, task: Task, manifest: Mapping[str, Any]) -> list[str] | None:
    from bide_argo.idle import idle_containers

    return idle_containers(pod, manifest) if task.engine == pods.ENGINE else None


@hookimpl
def bide_check_options(parser: argparse.ArgumentParser) -> None:
    from bide_argo.workflows.manifest import WORKFLOW_LIMITS

    group = parser.add_argument_group("Argo", WORKFLOW_LIMITS)
    group.add_argument("--argo-config", metavar="FILE", help="the workflow controller's ConfigMap")
    group.add_argument(
        "-p",
        "--parameter",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="a workflow parameter, as for `argo submit`",
    )


@hookimpl
def bide_check_reader(args: argparse.Namespace) -> object:
    from bide_argo.check.reader import ArgoReader

    return ArgoReader(args)


@hookimpl
def bide_commands() -> dict[str, tuple[str, str]]:
    return {
        "harden": ("bide_argo.hardening.command", "rewrite Argo YAML to survive platform faults")
    }


@hookimpl
def bide_serve_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-argo-jobs",
        action="store_true",
        help="leave alone the Jobs that Argo's resource templates make, and need no access to Jobs",
    )
    parser.add_argument(
        "--no-argo-claims",
        action="store_true",
        help="leave alone the Argo workflows whose volume claims a quota refuses, and need no "
        "right to change Workflows",
    )
    options.add_option(parser)


@hookimpl
def bide_serve_service(args: argparse.Namespace, server: Any) -> Coroutine[Any, Any, None] | None:
    from bide_argo.jobs import run_in_each_namespace

    return None if args.no_argo_jobs else run_in_each_namespace(server)


@hookimpl
def bide_serve_part(args: argparse.Namespace) -> object:
    from bide_argo.deploy import JOBS

    return None if args.no_argo_jobs else JOBS


@hookimpl(specname="bide_serve_service")
def bide_serve_service_for_claims(
    args: argparse.Namespace, server: Any
) -> Coroutine[Any, Any, None] | None:
    from bide_argo.claims.controller import run_in_each_namespace

    return None if args.no_argo_claims else run_in_each_namespace(server)


@hookimpl(specname="bide_serve_part")
def bide_serve_part_for_claims(args: argparse.Namespace) -> object:
    from bide_argo.deploy import CLAIMS

    return None if args.no_argo_claims else CLAIMS


@hookimpl
def bide_mutation(args: argparse.Namespace) -> object:
    from bide_argo.mutating.mutation import mutation

    return mutation(options.places(args))


@hookimpl(specname="bide_mutation")
def bide_mutation_of_pods() -> object:
    from bide_argo.mutating.remedies import MUTATION

    return MUTATION


@hookimpl(specname="bide_serve_part")
def bide_serve_part_for_the_mutator(args: argparse.Namespace) -> object:
    from bide_argo.deploy import mutator_part

    return mutator_part(args)


@hookimpl
def bide_manifests_options(parser: argparse.ArgumentParser) -> None:
    bide_serve_options(parser)


@hookimpl
def bide_manifests_settings(args: argparse.Namespace) -> object:
    from bide_argo.deploy import settings

    return settings(args)
