"""The core's rules, said in the language of Argo's `retryStrategy.expression`.

Argo shows an expression one string, `lastRetry.message`. It is the pod's `status.message` if the
kubelet wrote one, and otherwise `<container>: <reason> (exit code N)`, followed by whatever the
container left in its termination log. A pattern that is anchored at the start first says who
speaks. Further words are read only if that is the runtime, the controller or a helper, so an
application's text can never be the part that matches.

The expression is copied into every template, so it has only the commonest of the core's words.
"""

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain, groupby

from bide.adapter import (
    INJECTED,
    KUBELET_ENDINGS,
    MESH_VALIDATORS,
    MESSAGE_PREFIX,
    Action,
    Cause,
    Policy,
    causes,
)
from bide_argo import look_up, pods
from bide_argo.executor import RESULT_LOST, RESULT_LOST_MESSAGE
from bide_argo.hardening.patterns import CONTAINER, either, may_overlap, one_of

_NOT_STARTED = CONTAINER + r"(StartError|ContainerCannotRun) "
# After "shim: ", the program that cannot be run is the node's own. A chdir can meet a broken mount.
_MISTAKE = (
    r'(([^m]: |")exec:|exec format|not a dir|chdir.*(no such|denied)|only file|unable to find'
    r"|too long|exists|requirement e)"
)
# The first match decides, and neighbours with one budget share a pattern.
_ARGO_ENDINGS = (
    # All that Argo says of a drain, a preemption or a lost node once the pod is gone.
    (causes.EVICTED, r"^pod deleted$"),
    (causes.NODE_LOST, CONTAINER + r"(ContainerStatus)?Unknown \("),
    (causes.HELPER_DISRUPTED, rf"^{one_of(MESH_VALIDATORS)}: Error "),
    # Refusals that pass, and that Argo does not wait out. With no pod, only a retry can wait.
    (causes.HELPER_DISRUPTED, r"^Internal error occurred: "),
    (causes.HELPER_DISRUPTED, r'^pods "\S+" is forbidden: status unknown for quota'),
    # The control plane failed the pod with no word from a kubelet: as it ran, or before.
    (causes.NODE_LOST, r"^pod failed: "),
    (causes.EVICTED, r"^can't find failed message"),
    # Argo passes over an init container's exit code of 137 or 143, whatever the reason for it.
    (
        causes.KILLED,
        r"^Pod failed before \S+ container starts due to (PodInit|ContainerCreating|\w*ImagePull)",
    ),
    # A drain if Argo looks while the pod is on its way out. Or the application's doing.
    (causes.KILLED, CONTAINER + r"Error \(exit code (137|143)\)"),
    (causes.START_FAILED, _NOT_STARTED),
    (RESULT_LOST, RESULT_LOST_MESSAGE),
)
# These hide later rows.
_FINAL = (
    (causes.CONTAINER_INVALID, f"{_NOT_STARTED}.*{_MISTAKE}"),
    (causes.EXITED, rf"^{MESSAGE_PREFIX}.*The task has used up "),
)

# A helper's words. Each starts after a space, so that no part of a path or a URL can supply it.
_PASSING = (
    r"(?i) (too ?many ?req|slow ?down|reduce your|rate (exc|lim)|server is busy|bad gateway"
    r"|internal (server )?error|gateway time|service unav|unavailable:|(code|error) 50\d"
    r"|(i/o|handshake) timeout|deadline exc|no route|connection (re|timed)|broken pipe|EOF\b)"
)
_DOUBTFUL = r"no such host|no space left|(?i:token.{0,5}expired)|iptables"
_LASTING = (
    r"(?i)denied|forbidden|unauthori|authentic|signature|access key|mismatch|not (found|exist|conf)"
    r"|no ?such ?[fkb]|_unknown|invalid|too l|x509|a directory|file exists|unsupported"
)
# The exit code is that of the container `main`. It is 65 if the supervisor kept it from starting.
_BEFORE_WORK = 'lastRetry.exitCode in ["-1", "65"] && !(lastRetry.message startsWith "wait")'

# The main container of a resource template is Argo's own executor, which quotes kubectl, which
# quotes the API server. An object's name holds no space, so it cannot supply these words.
QUOTA_REFUSED = (
    r"lastRetry.message matches `^(main: )?Error \(exit code \d+\): no more retries "
    r'Error from server[^:]*: (error when creating "[^"]*": )?'
    r'(\S+ "\S*" is forbidden: (exceeded quota: |status unknown for quota: )'
    r'|admission webhook "\S*" denied the request: .*exceeded quota'
    r"|Operation cannot be fulfilled on resourcequotas "
    r"|Internal error occurred: resource quota evaluation timed out)`"
)

# The expression cannot see a pod's size. So it allows enough retries to go from 64Mi to 256Gi. At
# the ceiling the Watcher adds its words to the message, and if Argo was quicker than that, the
# Mutator refuses the next pod.
OUT_OF_MEMORY, MOST_GROWTHS = r": OOMKilled \(exit", 13

# Argo names each node of a handler after it. A name can hold a loop's item, which is any text. So
# Argo is made to work this out as it fills the template in, and only `true` or `false` is left.
IS_A_STEP = "{{=!(node.name contains '.onExit' || node.name contains '.hooks.')}}"


def free_retries(cause: Cause, policy: Policy) -> int:
    """How many retries the platform pays for after this cause."""
    return int(getattr(policy, cause.budget)) if cause.outcome is Action.RESUBMIT else 0


@lru_cache(256)
def platform_fault(
    policy: Policy, users: str = "0", injected: tuple[str, ...] = (), growing: tuple[str, ...] = ()
) -> str:
    """True while the last attempt's ending has retries left, above the `users` own.

    `injected` names the containers that a site injects, beyond those that bide knows. `growing`
    names those that the Mutator gives more memory.
    """

    def total(budget: int) -> str:
        if budget and not users.isdecimal():
            return f"{users} + {budget}"
        return str(budget and int(users) + budget)

    rows = [(free_retries(cause, policy), pattern) for cause, pattern in _endings()]
    # The first match decides, so a row that earns nothing matters only if it hides a later one.
    rows = [
        (budget, pattern)
        for index, (budget, pattern) in enumerate(rows)
        if budget or any(earns and may_overlap(pattern, later) for earns, later in rows[index:])
    ]
    choices = "".join(
        f"{_says(either([pattern for _, pattern in group]))} ? {total(budget)} : "
        for budget, group in groupby(rows, key=lambda row: row[0])
    )
    if growing:
        starved = f"^{one_of(growing)}{OUT_OF_MEMORY}"
        at_ceiling = _says(rf"{starved} code \d+\): {MESSAGE_PREFIX}")
        choices = f"{at_ceiling} ? 0 : {_says(starved)} ? {total(MOST_GROWTHS)} : {choices}"
    helpers = _helpers(injected, lambda cause: total(free_retries(cause, policy)))
    return f"asInt(retries) < ({choices}{helpers})"


def _endings() -> list[tuple[Cause, str]]:
    """Every ending that the opening of a message tells."""
    kubelets = [(row.cause, row.pattern.pattern) for row in KUBELET_ENDINGS]
    return [*_FINAL, *kubelets, _by_bide(causes.EVICTED), *_ARGO_ENDINGS, _by_bide(causes.KILLED)]


def _by_bide(like: Cause) -> tuple[Cause, str]:
    """The Watcher's message on a pod that it could not replace, for the causes with one budget."""
    names = (
        cause.name
        for cause in (*causes.CAUSES.values(), RESULT_LOST)
        if (cause.outcome, cause.budget) == (like.outcome, like.budget)
    )
    return like, f"^{MESSAGE_PREFIX}{one_of(names)}:"


def _helpers(injected: tuple[str, ...], total: Callable[[Cause], str]) -> str:
    """The retries after a helper's own exit. The controller's look-up counts as one."""
    prefixes = (f"{prefix}*" for prefix in pods.HELPER_PREFIXES)
    names = one_of(chain(pods.HELPERS, prefixes, *INJECTED.values(), injected))
    is_helpers = _says(f"^({names}: Error |{look_up.OPENING})")
    if any(fnmatchcase("main", pattern) for pattern in injected):
        is_helpers += ' && !(lastRetry.message startsWith "main:")'
    disrupted, failed = total(causes.HELPER_DISRUPTED), total(causes.HELPER_FAILED)
    return (
        f"!({is_helpers}) ? 0 : {_says(_PASSING)} ? ({_BEFORE_WORK} ? {disrupted} : {failed}) : "
        f"{_says(_DOUBTFUL)} ? {failed} : {_says(_LASTING)} ? 0 : {failed}"
    )


def _says(pattern: str) -> str:
    return f"lastRetry.message matches `{pattern}`"
