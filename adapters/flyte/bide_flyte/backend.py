"""The settings of Flyte's backend that bide must know. No pod shows them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from bide.adapter import WaitingReasons, format_duration
from bide_flyte.config import FlyteConfig
from bide_flyte.contract import PRIMARY_ANNOTATION

# Each field of `Backend`, by its place in Flyte's configuration.
_SETTINGS = {
    "pull_grace": ("plugins", "k8s", "image-pull-backoff-grace-period"),
    "create_grace": ("plugins", "k8s", "create-container-error-grace-period"),
    "config_grace": ("plugins", "k8s", "create-container-config-error-grace-period"),
    "ignore_retry_cause": ("propeller", "node-config", "ignore-retry-cause"),
    "system_retries": ("propeller", "node-config", "max-node-retries-system-failures"),
    "default_attempts": ("propeller", "node-config", "default-max-attempts"),
}


@dataclass(frozen=True)
class Backend:
    """The limits that propeller puts on a native pod. The defaults are Flyte's."""

    pull_grace: float = 180.0
    ignore_retry_cause: bool = False
    create_grace: float = 180.0
    config_grace: float = 0.0
    system_retries: int = 3
    # The attempts of a task that declares no retries.
    default_attempts: int = 1

    @classmethod
    def of(cls, config: FlyteConfig) -> Self:
        found: dict[str, Any] = {}
        for field, names in _SETTINGS.items():
            path, default = ".".join(names), getattr(cls, field)
            if field.endswith("_grace"):
                found[field] = config.seconds(path, default)
            elif config.has(path):
                found[field] = config.get(path, type(default))
        return cls(**found)

    @property
    def reasons(self) -> WaitingReasons:
        return WaitingReasons(
            pull_grace=self.pull_grace,
            create_grace=self.create_grace,
            config_grace=self.config_grace,
            main_annotation=PRIMARY_ANNOTATION,
        )

    def as_config(self) -> dict[str, Any]:
        """The settings, as Flyte's configuration spells them."""
        config: dict[str, Any] = {}
        for field, (section, part, name) in _SETTINGS.items():
            value = getattr(self, field)
            spelt = format_duration(value) if field.endswith("_grace") else value
            config.setdefault(section, {}).setdefault(part, {})[name] = spelt
        return config


def read_backend(files: Sequence[Path]) -> Backend:
    """Read propeller's YAML files, or ConfigMaps that hold them."""
    return Backend.of(FlyteConfig(files))
