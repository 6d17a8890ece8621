"""The settings by which Flyte sends an `interruptible` task to spot nodes."""

from collections.abc import Iterator
from typing import Any

from bide.adapter import NodeRequirement, Spot, Toleration, has_label
from bide_flyte.config import FlyteConfig

_K8S = "plugins.k8s"
_SELECTOR, _TOLERATIONS = "interruptible-node-selector", "interruptible-tolerations"
_ON_SPOT = "interruptible-node-selector-requirement"
_ON_DEMAND = f"non-{_ON_SPOT}"


def spot_settings(config: FlyteConfig) -> dict[str, Any]:
    """Those that are given, as Flyte's configuration of its k8s plugin spells them."""
    tolerations = (x for x in config.get(f"{_K8S}.{_TOLERATIONS}", list) if isinstance(x, dict))
    found: dict[str, Any] = {
        _SELECTOR: config.strings(f"{_K8S}.{_SELECTOR}"),
        _TOLERATIONS: [dict(_key_and_value(each)) for each in tolerations],
    }
    for name in (_ON_SPOT, _ON_DEMAND):
        if key := config.get(f"{_K8S}.{name}.key"):
            values = list(map(_text, config.get(f"{_K8S}.{name}.values", list)))
            operator = config.get(f"{_K8S}.{name}.operator")
            found[name] = {"key": key, "operator": operator, "values": values}
    return {name: value for name, value in found.items() if value}


def spot_of(config: FlyteConfig) -> Spot:
    """What Flyte adds to an `interruptible` pod, and what it asks of any other."""
    given = spot_settings(config)

    def requirement(name: str) -> tuple[NodeRequirement, ...]:
        each = given.get(name)
        return (
            (NodeRequirement(each["key"], each["operator"], tuple(each["values"])),) if each else ()
        )

    selector = tuple(has_label(*pair) for pair in given.get(_SELECTOR, {}).items())
    tolerations = tuple(Toleration(**each) for each in given.get(_TOLERATIONS, ()))
    return Spot(selector + requirement(_ON_SPOT), tolerations, requirement(_ON_DEMAND))


def _key_and_value(toleration: dict[Any, Any]) -> Iterator[tuple[str, str]]:
    for name, value in toleration.items():
        if str(name).lower() in ("key", "value") and value is not None:
            yield str(name).lower(), _text(value)


def _text(value: object) -> str:
    """Flyte reads a bare `true` in YAML as the word."""
    return str(value).lower() if isinstance(value, bool) else str(value)
