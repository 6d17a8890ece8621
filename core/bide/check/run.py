"""One check, from its inputs to its report."""

import argparse
import os
import sys
from collections.abc import Collection, Sequence

from bide.check.budgets import judge
from bide.check.inputs import Inputs
from bide.check.modules import Importer
from bide.check.plan import Plan
from bide.check.report import Place, Protection, Report, State, StepProtection, Workflow
from bide.errors import BideError
from bide.plugins import installed_plugins


def check(
    *workflows: object,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
    **options: object,
) -> Report:
    """Check an engine's workflow objects, or paths as `bide check` takes them.

    A cluster is asked only if `namespace`, `context` or `kubeconfig` is given. `options` are the
    adapters' flags, with `_` for `-`. Raises `BideError` if anything could not be checked.
    """
    parser = argparse.ArgumentParser()
    installed_plugins().hook.bide_check_options(parser=parser)
    known = vars(parser.parse_args([]))
    if unknown := sorted(options.keys() - known.keys()):
        raise BideError(f"{unknown[0]} is no option of check; there are {', '.join(known)}")
    if not workflows:
        raise BideError("give check a workflow, or a path")
    for name, value in options.items():
        repeatable = isinstance(known[name], list)
        known[name] = [value] if repeatable and not isinstance(value, list | tuple) else value
    args = argparse.Namespace(
        **known,
        namespace=namespace,
        context=context,
        kubeconfig=kubeconfig and os.fspath(kubeconfig),
    )
    frame = sys._getframe(1)
    report = run_check(workflows, args, caller=Place(frame.f_code.co_filename, frame.f_lineno))
    if report.errors:
        raise BideError("\n".join(report.errors))
    return report


def run_check(
    sources: Sequence[object],
    args: argparse.Namespace,
    *,
    caller: Place = Place(""),  # noqa: B008 (frozen)
    cluster: bool = False,
    lenient: bool = False,
    ignore: Collection[str] = (),
) -> Report:
    readers = installed_plugins().hook.bide_check_reader(args=args)
    with Importer() as importer:
        inputs = Inputs(readers, importer, lenient=lenient)
        for source in sources:
            inputs.read(source, caller)
    plans = sorted((plan for each in readers for plan in each.plans()), key=lambda p: p.place)
    checked = [(plan, Workflow(plan.name, plan.engine, plan.place)) for plan in plans]
    report = Report(workflows=[workflow for _, workflow in checked], errors=inputs.errors)
    if checked and (cluster or args.namespace or args.context or args.kubeconfig):
        try:
            _ask_cluster(checked, args)
        except BideError as error:
            report.errors.append(str(error))
    for plan, workflow in checked:
        workflow.parallelism = [judge(budget, plan) for budget in plan.budgets]
        findings = dict.fromkeys(each for each in plan.findings if each.code not in ignore)
        workflow.findings = sorted(findings, key=lambda each: each.place)
        workflow.notes = sorted(dict.fromkeys(plan.notes), key=lambda each: each.place)
        workflow.steps = _each_once(plan.steps)
        workflow.protection = Protection.of(workflow.steps)
    report.protection = Protection.of(report.steps)
    return report


def _each_once(steps: Sequence[StepProtection]) -> list[StepProtection]:
    """A step that comes to run in several ways is as safe as the worst of them."""
    worst_first = (State.UNPROTECTED, State.NOT_CHECKED, State.OPTED_OUT, State.PROTECTED)
    kept: dict[tuple[Place, str, str], StepProtection] = {}
    for each in sorted(steps, key=lambda each: worst_first.index(each.state)):
        kept.setdefault((each.place, each.step, each.holder), each)
    return [kept[key] for key in sorted(kept)]


def _ask_cluster(checked: Sequence[tuple[Plan, Workflow]], args: argparse.Namespace) -> None:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from bide.check.cluster import try_plans  # the client takes a second to load

    work = try_plans(checked, args.namespace, args.context, args.kubeconfig)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as thread:  # a notebook's own loop is running in this one
        return thread.submit(asyncio.run, work).result()
