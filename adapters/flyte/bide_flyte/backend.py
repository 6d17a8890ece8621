"""The settings of Flyte's backend that bide must know. No pod shows them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bide.adapter import BideError, format_duration, parse_duration

# Each field of `Backend`, by its place in Flyte's configuration.
_SETTINGS = {
    "pull_grace": ("plugins", "k8s", "image-pull-backoff-grace-period"),
    "create_grace": ("plugins", "k8s", "create-container-error-grace-period"),
    "config_grace": ("plugins", "k8s", "create-container-config-error-grace-period"),
    "ignore_retry_cause": ("propeller", "node-config", "ignore-retry-cause"),
    "system_retries": ("propeller", "node-config", "max-node-retries-system-failures"),
    "default_attempts": ("propeller", "node-config", "default-max-attempts"),
}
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
    create_grace: float = 180.0
    config_grace: float = 0.0
    system_retries: int = 3
    # The attempts of a task that declares no retries.
    default_attempts: int = 1

    def as_config(self) -> dict[str, Any]:
        """The settings, as Flyte's configuration spells them."""
        config: dict[str, Any] = {}
        for field, (section, part, name) in _SETTINGS.items():
            value = getattr(self, field)
            spelt = format_duration(value) if field.endswith("_grace") else value
            config.setdefault(section, {}).setdefault(part, {})[name] = spelt
        return config


def read_backend(files: Sequence[Path]) -> Backend:
    """Read propeller's YAML files, or ConfigMaps that hold them. As in Flyte, the last wins."""
    found = {}
    for file in files:
        for config in read_configs(file):
            for field, path in _SETTINGS.items():
                if (value := setting(config, path)) is not None:
                    try:
                        found[field] = _parsed(field, value)
                    except ValueError as error:
                        raise SettingError(f"{file}: {'.'.join(path)}: {error}") from None
    return Backend(**found)


def _parsed(field: str, value: object) -> Any:
    if field.endswith("_grace"):
        return parse_duration(value).total_seconds()
    if field == "ignore_retry_cause":
        return str(value).lower() in ("true", "t", "1")
    if not str(value).isdecimal():
        raise ValueError(f"{value!r} is not a whole number")
    return int(str(value))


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
