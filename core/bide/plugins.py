"""The hooks through which adapters and sites extend bide, found by the entry point group `bide`.

A hook may leave out arguments that it does not need. Hooks grow only by gaining arguments.
"""

import argparse
from collections.abc import Callable, Collection, Coroutine, Mapping
from functools import cache, partial
from itertools import takewhile
from typing import Any

import pluggy
from msgspec.structs import replace

from bide.errors import BideError
from bide.verdicts.decision import Verdict
from bide.verdicts.diagnosis import Diagnosis, Observation
from bide.verdicts.judge import Judge, Rule, roles_in
from bide.verdicts.mark import Mark
from bide.verdicts.objects import Pod
from bide.verdicts.policy import SitePolicy
from bide.verdicts.rules import diagnose_builtin
from bide.verdicts.spot import Spot
from bide.verdicts.steering import Lineage, Replacement, RunKind, Standing, Step, Task
from bide.verdicts.transitions import Transition

hookimpl = pluggy.HookimplMarker("bide")
_hookspec = pluggy.HookspecMarker("bide")


class Hooks:
    """For a `firstresult` hook, None means no opinion, and the last plugin is asked first."""

    @_hookspec(firstresult=True)
    def bide_diagnose(self, observation: Observation) -> Diagnosis | None:
        """Name the cause. The built-in rules are asked last, and always answer."""

    @_hookspec(firstresult=True)
    def bide_recognise(self, pod: Pod) -> Task | None:
        """Say whether the pod belongs to a run of your engine, from its metadata and containers."""

    @_hookspec(firstresult=True)
    def bide_end(self, pod: Pod, task: Task, mark: Mark, now: float) -> Step | None:
        """Give the next step that ends the pod and has your engine show `mark.verdict.message`."""

    @_hookspec(firstresult=True)
    def bide_replace(
        self, pod: Pod, task: Task, verdict: Verdict, since: float, now: float, standing: Standing
    ) -> Replacement | None:
        """Offer to replace a pod that waits, or is to be resubmitted.

        `since` is when this pod's present trouble began, and `standing` what its run says of it.
        """

    @_hookspec(firstresult=True)
    def bide_engine_deadline(
        self, pod: Pod, task: Task, verdict: Verdict, since: float
    ) -> float | None:
        """Say when your engine will give up on this waiting pod by itself, if it will."""

    @_hookspec
    def bide_run_kind(self) -> RunKind | None:
        """Describe your engine's runs, so that the Watcher removes the pods that they give up."""

    @_hookspec(firstresult=True)
    def bide_earlier_pods(self, task: Task, manifest: Mapping[str, Any]) -> int | None:
        """Count the task's earlier pods that your engine may hold against `Replacement.limit`."""

    @_hookspec(firstresult=True)
    def bide_idle_containers(
        self, pod: Pod, task: Task, manifest: Mapping[str, Any]
    ) -> Collection[str] | None:
        """Name the user's containers that only serve or wait for others, though they run.

        This is asked when some of a pod's containers have started, and another cannot.
        """

    @_hookspec(firstresult=True)
    def bide_claimant(self, pod: Pod) -> str | None:
        """Name who queues for quota with this new pod. The Gate lets a pod with no claimant pass.

        Give every item of one map or fan-out the same name, and no pod of another run.
        """

    @_hookspec(firstresult=True)
    def bide_lineage(self, pod: Pod, task: Task) -> Lineage | None:
        """Tie the pod to those of your engine's earlier tries, if `task.key` is not enough."""

    @_hookspec
    def bide_spot(self) -> Spot | None:
        """Say how your engine sends a pod to spot nodes, so that a remedy can undo that."""

    @_hookspec
    def bide_run_reader(self) -> Any:
        """Give the `bide.why.terms.RunReader` with which `bide why` reads your engine's runs."""

    @_hookspec
    def bide_paste_reader(self) -> Any:
        """Give the `bide.pastes.terms.PasteReader` with which `bide explain` reads your engine."""

    @_hookspec
    def bide_commands(self) -> Mapping[str, tuple[str, str]] | None:
        """Add subcommands: name -> (a module with `configure` and `run`, one line of help)."""

    @_hookspec
    def bide_check_options(self, parser: argparse.ArgumentParser) -> None:
        """Add flags to `bide check`. They are also the keywords of `bide.check.check`."""

    @_hookspec
    def bide_check_reader(self, args: argparse.Namespace) -> Any:
        """Give a `bide.check.plan.Reader` of your engine's workflows, for one check."""

    @_hookspec
    def bide_serve_options(self, parser: argparse.ArgumentParser) -> None:
        """Add flags to `bide serve`."""

    @_hookspec
    def bide_serve_configure(self, args: argparse.Namespace, plugins: pluggy.PluginManager) -> None:
        """Read those flags before the server starts. More plugins may be registered here."""

    @_hookspec
    def bide_serve_service(
        self, args: argparse.Namespace, server: Any
    ) -> Coroutine[Any, Any, None] | None:
        """Give a loop to run beside the Watchers. `server` is a `bide.adapter.serve.Server`."""

    @_hookspec
    def bide_serve_part(self, args: argparse.Namespace) -> Any:
        """Give the `bide.deploy.terms.Part` that says what that loop needs, if it is to run."""

    @_hookspec
    def bide_mutation(self, args: argparse.Namespace) -> Any:
        """Give the `bide.adapter.mutate.Mutation` of your engine's new objects, for `--mutate`."""

    @_hookspec
    def bide_manifests_options(self, parser: argparse.ArgumentParser) -> None:
        """Add flags to `bide manifests`."""

    @_hookspec
    def bide_manifests_settings(self, args: argparse.Namespace) -> Any:
        """Give the `bide.deploy.terms.Settings` that those flags add to the server's pod."""


class _BuiltIn:
    @hookimpl(trylast=True)
    def bide_diagnose(self, observation: Observation) -> Diagnosis:
        return diagnose_builtin(observation)


def load_plugins(*extra: object) -> pluggy.PluginManager:
    """A new manager with the built-in rules, every installed plugin, and `extra`."""
    plugins = pluggy.PluginManager("bide")
    plugins.add_hookspecs(Hooks)
    plugins.register(_BuiltIn())
    try:
        plugins.load_setuptools_entrypoints("bide")
    except Exception as error:
        raise BideError(f"an installed plugin cannot be loaded: {error!r}") from error
    for plugin in extra:
        plugins.register(plugin)
    return plugins


@cache
def installed_plugins() -> pluggy.PluginManager:
    return load_plugins()


def judge_of(plugins: pluggy.PluginManager, site: SitePolicy) -> Judge:
    """A judge that goes by these plugins' rules, and this policy."""
    return Judge(site, rules_of(plugins), partial(task_of, plugins))


def task_of(
    plugins: pluggy.PluginManager,
    pod: Pod,
    on_failure: Callable[[Transition], None] = lambda failure: None,
) -> Task | None:
    """The pod's task, if an adapter recognises the pod."""
    task = first_answer(plugins.hook.bide_recognise, on_failure, pod=pod)
    return task if isinstance(task, Task) else None


def rules_of(plugins: pluggy.PluginManager) -> list[Rule]:
    """Each plugin's `bide_diagnose`, in the order of asking. A judge asks bide's own rules last.

    Pluggy's call costs more than most rules do.
    """
    hook = plugins.hook.bide_diagnose
    rules = hook.get_hookimpls()[::-1]
    if any(rule.wrapper or rule.hookwrapper or not rule.argnames for rule in rules):
        return [lambda observation: hook(observation=observation)]
    asked = takewhile(lambda rule: not isinstance(rule.plugin, _BuiltIn), rules)
    return [rule.function for rule in asked]


def first_answer(
    hook: pluggy.HookCaller, on_failure: Callable[[Transition], None], **arguments: object
) -> Any:
    """Call a `firstresult` hook. A plugin that raises has no opinion, and the next one is asked."""
    for each in reversed(hook.get_hookimpls()):
        is_wrapper = each.wrapper or each.hookwrapper  # these come first, and need pluggy's call
        try:
            if is_wrapper:
                return hook(**arguments)
            if (answer := each.function(*map(arguments.__getitem__, each.argnames))) is not None:
                return answer
        except Exception as error:
            on_failure(Transition.hook_failed(hook.name, error))
            if is_wrapper:
                break
    return None


def diagnose(observation: Observation, plugins: pluggy.PluginManager | None = None) -> Diagnosis:
    """Name the cause, by the installed plugins' rules and then bide's own."""
    plugins = plugins or installed_plugins()
    if observation.pod and observation.roles is None:
        roles = roles_in(task_of(plugins, observation.pod), observation.pod)
        observation = replace(observation, roles=roles)
    found: Diagnosis = plugins.hook.bide_diagnose(observation=observation)
    return found
