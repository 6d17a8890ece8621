"""The settings of Flyte's backend that bide must know. No pod shows them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bide.errors import BideError
from bide.verdicts.duration import DurationError, parse_duration

_PULL_GRACE = ("plugins", "k8s", "image-pull-backoff-grace-period")
_IGNORE_RETRY_CAUSE = ("propeller", "node-config", "ignore-retry-cause")
_SECTIONS = {
    "admin",
    "flyteadmin",
    "plugins",
    "propeller",
    "storage",
    "task_resources",
    "tasks",
    "webhook",
}


class SettingError(BideError):
    """A setting that Flyte could not read either."""


@dataclass(frozen=True)
class Backend:
    """The defaults are Flyte's."""

    pull_grace: float = 180.0
    ignore_retry_cause: bool = False


def read_backend(files: Sequence[Path]) -> Backend:
    """Read propeller's YAML files, or ConfigMaps that hold them. As in Flyte, the last wins."""
    pull_grace, ignore_retry_cause = Backend.pull_grace, Backend.ignore_retry_cause
    for file in files:
        for config in read_configs(file):
            if (value := setting(config, _PULL_GRACE)) is not None:
                try:
                    pull_grace = parse_duration(value).total_seconds()
                except DurationError as error:
                    raise SettingError(f"{file}: {'.'.join(_PULL_GRACE)}: {error}") from None
            if (value := setting(config, _IGNORE_RETRY_CAUSE)) is not None:
                ignore_retry_cause = str(value).lower() in ("true", "t", "1")
    return Backend(pull_grace, ignore_retry_cause)


def read_configs(file: Path) -> list[dict[str, Any]]:
    """Admin's sections as well as propeller's: a chart gives each a key of a ConfigMap."""
    import yaml  # every `bide` command loads this module, and few need YAML

    try:
        configs = list(_unpacked(list(yaml.safe_load_all(file.read_bytes()))))
    except OSError as error:
        raise SettingError(f"{file}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SettingError(f"{file}: this is not valid YAML: {error}") from None
    if not configs:
        raise SettingError(
            f"{file}: this is not Flyte's configuration: it has none of its sections"
        )
    return configs


def _unpacked(value: object) -> Iterator[dict[str, Any]]:
    import yaml

    if isinstance(value, list):
        for item in value:
            yield from _unpacked(item)
    elif isinstance(value, dict):
        if value.get("kind") == "ConfigMap" and isinstance(data := value.get("data"), dict):
            names = sorted(name for name in data if str(name).endswith((".yaml", ".yml")))
            yield from _unpacked([yaml.safe_load(str(data[name])) for name in names])
        elif _SECTIONS & value.keys():
            yield value
        else:
            yield from _unpacked(value.get("items"))


def setting(config: object, path: tuple[str, ...]) -> object:
    for name in path:
        config = config.get(name) if isinstance(config, dict) else None
    return config
