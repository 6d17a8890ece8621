"""The settings of Flyte's backend that bide must know. No pod shows them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bide.errors import BideError
from bide.verdicts.duration import DurationError, parse_duration

_PULL_GRACE = ("plugins", "k8s", "image-pull-backoff-grace-period")
_IGNORE_RETRY_CAUSE = ("propeller", "node-config", "ignore-retry-cause")
_SECTIONS = {"admin", "plugins", "propeller", "storage", "tasks"}


@dataclass(frozen=True)
class Backend:
    """The defaults are Flyte's."""

    pull_grace: float = 180.0
    ignore_retry_cause: bool = False


def read_backend(files: Sequence[Path]) -> Backend:
    """Read propeller's YAML files, or ConfigMaps that hold them. As in Flyte, the last wins."""
    pull_grace, ignore_retry_cause = Backend.pull_grace, Backend.ignore_retry_cause
    for file in files:
        for config in _configs(file):
            if (value := _setting(config, _PULL_GRACE)) is not None:
                try:
                    pull_grace = parse_duration(value).total_seconds()
                except DurationError as error:
                    raise BideError(f"{file}: {'.'.join(_PULL_GRACE)}: {error}") from None
            if (value := _setting(config, _IGNORE_RETRY_CAUSE)) is not None:
                ignore_retry_cause = str(value).lower() in ("true", "t", "1")
    return Backend(pull_grace, ignore_retry_cause)


def _configs(file: Path) -> list[dict[str, Any]]:
    import yaml  # every `bide` command loads this module, and few need YAML

    def unpack(document: object) -> Iterator[object]:
        if isinstance(document, dict) and document.get("kind") == "ConfigMap":
            for name, text in sorted((document.get("data") or {}).items()):
                if name.endswith((".yaml", ".yml")):
                    yield yaml.safe_load(text)
        else:
            yield document

    try:
        found = [part for doc in yaml.safe_load_all(file.read_bytes()) for part in unpack(doc)]
    except OSError as error:
        raise BideError(f"{file}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise BideError(f"{file}: this is not valid YAML: {error}") from None
    if configs := [part for part in found if isinstance(part, dict) and _SECTIONS & part.keys()]:
        return configs
    raise BideError(f"{file}: this is not Flyte's configuration: it has no propeller or plugins")


def _setting(config: object, path: tuple[str, ...]) -> object:
    for name in path:
        config = config.get(name) if isinstance(config, dict) else None
    return config
