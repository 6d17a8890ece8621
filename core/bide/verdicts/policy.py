"""How long to wait for each kind of trouble, and how often to start again."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn, Self, TypedDict, Unpack

from bide.errors import BideError
from bide.verdicts.duration import DurationError, format_duration, parse_duration
from bide.verdicts.objects import NodeRequirement, Toleration
from bide.verdicts.quantity import QuantityError, parse_quantity, spell_bytes
from bide.verdicts.spot import Spot, has_label

POLICY_ANNOTATION = "bide/policy"
# Where several stored policies were merged into a pod's own: what had to be skipped in them.
POLICY_PROBLEM_ANNOTATION = "bide/policy-problem"
FORMAT_VERSION = 1
_LONGEST_FILE = 16_000  # tomllib takes quadratic time over a long dotted key
# A policy that gives every option is under 500 characters.
_LONGEST_STORED = 4096
_FAULTS_NAMED = 3
_LEAST_MEMORY, _MOST_MEMORY = 2**20, 2**53
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
_LABEL_KEY = re.compile(r"([a-z0-9][-a-z0-9.]{0,252}/)?" + _LABEL_VALUE.pattern, re.ASCII)
_CONTAINER_PATTERN = re.compile(r"\*?[a-z0-9-]{1,63}\*?")


class PolicyError(BideError, ValueError):
    """A policy that cannot be used. The message names the option."""


@dataclass(frozen=True)
class Option:
    default: timedelta | int
    meaning: str
    # Whether the number counts bytes, and is written as a quantity.
    is_memory: bool = False


OPTIONS: Mapping[str, Option] = MappingProxyType(
    {
        "fail_grace": Option(
            timedelta(seconds=35),
            "An image that is missing or forbidden, or a container that keeps crashing. "
            "The default lets the kubelet try three times. A broken node gets as long.",
        ),
        "config_grace": Option(
            timedelta(minutes=5),
            "A registry that wants credentials, or a missing Secret, ConfigMap, key or claim. "
            "These often heal. A node that cannot start the pod gets as long, before a new pod.",
        ),
        "pull_grace": Option(
            timedelta(minutes=30), "A throttled pull, or a registry that is down."
        ),
        "start_wait": Option(
            timedelta(hours=1),
            "A node that is slow to attach volumes, set up the network, pull or start a container.",
        ),
        "node_wait": Option(timedelta(hours=1), "No present node could hold the pod."),
        "capacity_wait": Option(
            timedelta(hours=24), "A busy cluster, or an autoscaler that reports progress."
        ),
        "quota_wait": Option(
            timedelta(hours=24), "A full quota. The tail of a wide fan-out queues for hours."
        ),
        "api_wait": Option(timedelta(hours=24), "An API error that can clear."),
        "unknown_wait": Option(timedelta(minutes=30), "Trouble that could be of either kind."),
        "helper_wait": Option(
            timedelta(hours=12),
            "The engine's own container loads a task's inputs or saves its outputs, or an injected "
            "one runs on after the work is done.",
        ),
        "resubmits": Option(10, "New pods for a task, after faults of the platform."),
        "unknown_resubmits": Option(2, "New pods for a task, after endings with no known cause."),
        "keep_failed": Option(
            timedelta(hours=1),
            "How long the pod of a failed `Bide` task stays, so that its logs can be read. "
            "The Runner's own API keeps none unless this is given.",
        ),
        "avoided_nodes": Option(
            8, "The most nodes that a pod prefers to avoid, as they have failed its task or run."
        ),
        "max_memory": Option(
            0,
            "The most memory, such as `16Gi`, that a container is given after it has run out.",
            is_memory=True,
        ),
        "spot_losses": Option(
            0,
            "The lost pods after which a task runs on demand. For Flyte's `interruptible` tasks "
            "the default is 3.",
        ),
        "spot_wait": Option(
            timedelta(minutes=10),
            "With `spot_losses`: how long a pod waits for a spot node, or for an on-demand one, "
            "before its task tries the other kind.",
        ),
        "run_timeout": Option(
            timedelta(0), "How long each pod may run, from the start of the user's container."
        ),
    }
)


class PolicyOptions(TypedDict, total=False):
    """The keywords of `Policy`, for functions that pass them on."""

    fail_grace: str | timedelta
    config_grace: str | timedelta
    pull_grace: str | timedelta
    start_wait: str | timedelta
    node_wait: str | timedelta
    capacity_wait: str | timedelta
    quota_wait: str | timedelta
    api_wait: str | timedelta
    unknown_wait: str | timedelta
    helper_wait: str | timedelta
    resubmits: int
    unknown_resubmits: int
    keep_failed: str | timedelta
    avoided_nodes: int
    max_memory: str | int
    spot_losses: int
    spot_wait: str | timedelta
    run_timeout: str | timedelta


class Policy:
    """One frozen set of waits and budgets: `Policy(pull_grace="30m", resubmits=3)`.

    A policy remembers which options it was `given`. Only those are stored, and only those
    override the policy beneath it, so a pod can change one option and inherit the server's others.
    """

    fail_grace: timedelta
    config_grace: timedelta
    pull_grace: timedelta
    start_wait: timedelta
    node_wait: timedelta
    capacity_wait: timedelta
    quota_wait: timedelta
    api_wait: timedelta
    unknown_wait: timedelta
    helper_wait: timedelta
    resubmits: int
    unknown_resubmits: int
    keep_failed: timedelta
    avoided_nodes: int
    # In bytes.
    max_memory: int
    spot_losses: int
    spot_wait: timedelta
    run_timeout: timedelta
    given: Mapping[str, Any]

    def __init__(self, /, **options: Unpack[PolicyOptions]) -> None:
        given = {name: _checked(name, value) for name, value in sorted(options.items())}
        defaults = {name: option.default for name, option in OPTIONS.items()}
        vars(self).update(defaults, **given, given=MappingProxyType(given))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Policy is frozen")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and self.given == other.given

    def __hash__(self) -> int:
        return hash(tuple(self.given.items()))

    def __repr__(self) -> str:
        return f"Policy({', '.join(f'{k}={v!r}' for k, v in self._spelt().items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_json, (self.to_json(),)

    def over(self, base: "Policy") -> "Policy":
        """This policy's given options, and `base` for the rest."""
        return Policy(**{**base.given, **self.given})

    def within(self, caps: "Policy") -> "Policy":
        """This policy, with no option above the value that `caps` gives it."""
        lowered = {name: cap for name, cap in caps.given.items() if getattr(self, name) > cap}
        return Policy(**{**self.given, **lowered})

    def to_json(self) -> str:
        """The value of the `bide/policy` annotation."""
        return json.dumps({"version": FORMAT_VERSION, **self._spelt()}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read JSON that a person wrote, and refuse any fault. See also `read_stored`."""
        return cls.from_mapping(_loaded(text))

    @classmethod
    def from_toml(cls, text: str) -> Self:
        """Read the text of a policy file. Its `[caps]` are checked, and left to the server."""
        return cls(**SitePolicy.from_toml(text).defaults.given)

    @classmethod
    def from_mapping(cls, stored: object) -> Self:
        """Read options by name, beside an optional `version`."""
        return cls(**_options_in(stored))

    def _spelt(self) -> dict[str, str | int]:
        return {name: _spelling(name, value) for name, value in self.given.items()}


class StoredPolicy(NamedTuple):
    """What could be read of a stored policy, and a sentence on what could not, or ""."""

    policy: Policy
    problem: str


def read_stored(text: str | None) -> StoredPolicy:
    """Read a policy from the cluster, such as a `bide/policy` annotation. This never raises.

    A later release may have written it, so an option that this one does not know, or whose value
    it cannot read, is skipped, and the others still hold.
    """
    try:
        return read_known_options("{}" if text is None else text)
    except PolicyError as error:
        return StoredPolicy(Policy(), f"{POLICY_ANNOTATION} is left out, as {error}")


def read_known_options(text: str) -> StoredPolicy:
    """As `read_stored`, but text that is no policy of this version raises `PolicyError`."""
    if len(text) > _LONGEST_STORED:
        raise PolicyError(f"the policy is longer than {_LONGEST_STORED} characters")
    usable, faults = {}, []
    for name, value in _options_in(_loaded(text)).items():
        try:
            _checked(name, value)
            usable[name] = value
        except PolicyError as error:
            faults.append(error)
    if not faults:
        return StoredPolicy(Policy(**usable), "")
    named = " ".join(f"({fault})" for fault in faults[:_FAULTS_NAMED])
    skipped = "an option is" if len(faults) == 1 else f"{len(faults)} options are"
    problem = f"in {POLICY_ANNOTATION}, {skipped} skipped and the rest holds {named}"
    return StoredPolicy(Policy(**usable), problem)


def _loaded(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise PolicyError(f"the policy is not JSON: {error}") from None


def _options_in(stored: object) -> dict[str, Any]:
    if not isinstance(stored, Mapping):
        raise PolicyError("a policy is a table of options, such as pull_grace")
    options = {str(name): value for name, value in stored.items()}
    if (version := options.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise PolicyError(
            f"the policy has version {version!r}, and this bide reads {FORMAT_VERSION}"
        )
    return options


def _checked(name: str, value: object) -> timedelta | int:
    if name not in OPTIONS:
        from difflib import get_close_matches

        close = get_close_matches(name[:40], OPTIONS, n=1)
        advice = f"did you mean {close[0]}?" if close else f"the options are {', '.join(OPTIONS)}"
        raise PolicyError(f"unknown option {name[:40]!r}; {advice}")
    if isinstance(OPTIONS[name].default, timedelta):
        try:
            return parse_duration(value)
        except DurationError as error:
            raise PolicyError(f"{name}: {error}") from None
    if OPTIONS[name].is_memory:
        return _memory(name, value)
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise PolicyError(f"{name}: {value!r} is not a whole number of 0 or more")
    return value


def _memory(name: str, value: object) -> int:
    """Less than a mebibyte is a slip, as `512m` is half a byte and `2048` has no unit."""
    with suppress(QuantityError):
        amount = parse_quantity(value) if isinstance(value, str | int) else -1
        if not amount or _LEAST_MEMORY <= amount <= _MOST_MEMORY:
            return int(amount)
    raise PolicyError(f"{name}: {str(value)[:40]!r} is no amount of memory; write one like '16Gi'")


def _spelling(name: str, value: timedelta | int) -> str | int:
    if isinstance(value, timedelta):
        return format_duration(value)
    return spell_bytes(value) if OPTIONS[name].is_memory else value


@dataclass(frozen=True)
class SitePolicy:
    """The one reader of policies: a server's defaults, and its caps on what a pod may ask for.

    The layers are the server, the namespace, the workflow and the pod. A later one wins.
    """

    defaults: Policy = Policy()  # noqa: RUF009 (frozen)
    caps: Policy = Policy()  # noqa: RUF009
    # The names of the containers that this site injects, with `*` for any characters.
    injected: tuple[str, ...] = ()
    # How this site marks its spot nodes, beyond the ways that bide knows.
    spot: Spot = Spot()  # noqa: RUF009

    @classmethod
    def from_toml(cls, text: str) -> Self:
        """Read a policy file: options at the top, and any of `[caps]`, `[containers]`, `[spot]`."""
        if len(text) > _LONGEST_FILE:
            raise PolicyError(f"a policy file may hold {_LONGEST_FILE} characters at most")
        try:
            stored = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise PolicyError(f"the policy is not TOML: {error}") from None
        caps = Policy.from_mapping(stored.pop("caps", {}))
        injected = _injected(stored.pop("containers", {}))
        spot = _spot(stored.pop("spot", {}))
        return cls(Policy.from_mapping(stored), caps, injected, spot)

    def resolve(self, wanted: Policy) -> Policy:
        """The policy in force for a pod or task that asks for `wanted`."""
        return wanted.over(self.defaults).within(self.caps)

    def resolve_stored(self, text: str | None) -> StoredPolicy:
        """The policy in force for a pod or task that has this `bide/policy`, or none."""
        return _resolve_stored(self, text and text[: _LONGEST_STORED + 1])

    def beneath(self, text: str | None) -> "SitePolicy":
        """The next layer: this one with a namespace's or a workflow's `bide/policy` laid over it.

        The caps stay the server's. `read_stored(text).problem` says what had to be skipped.
        """
        if not text:
            return self
        return replace(self, defaults=read_stored(text).policy.over(self.defaults))


def _injected(table: object) -> tuple[str, ...]:
    if not isinstance(table, Mapping) or table.keys() - {"injected"}:
        raise PolicyError('[containers] has one option, as in injected = ["mesh-*"]')
    names = table.get("injected", [])
    for name in names if isinstance(names, list) else [None]:
        if not (isinstance(name, str) and _CONTAINER_PATTERN.fullmatch(name)):
            raise PolicyError(
                f"[containers] injected: {names if name is None else name!r} will not do; give a "
                "list of containers' names, which may start or end with *"
            )
    return tuple(names)


def _spot(table: object) -> Spot:
    if not isinstance(table, Mapping) or table.keys() - {"labels", "taints"}:
        raise PolicyError('[spot] has two options, as in labels = ["pool=spot"], taints = ["spot"]')
    labels, taints = (_pairs(name, table.get(name, [])) for name in ("labels", "taints"))
    return Spot(
        tuple(has_label(k, v) if v else NodeRequirement(k, "Exists") for k, v in labels),
        tuple(Toleration(key, value=value) for key, value in taints),
    )


def _pairs(option: str, texts: object) -> Iterator[tuple[str, str]]:
    for text in texts if isinstance(texts, list) else [None]:
        key, equals, value = str(text).strip().partition("=")
        is_pair = _LABEL_KEY.fullmatch(key) and (_LABEL_VALUE.fullmatch(value) or not equals)
        if not (isinstance(text, str) and is_pair):
            raise PolicyError(
                f"[spot] {option}: {texts if text is None else text!r} will not do; give a list, "
                "in which each is KEY=VALUE or KEY"
            )
        yield key, value


@lru_cache(1024)
def _resolve_stored(site: SitePolicy, text: str | None) -> StoredPolicy:
    wanted, problem = read_stored(text)
    return StoredPolicy(site.resolve(wanted), problem)
