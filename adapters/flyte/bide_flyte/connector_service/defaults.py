"""The labels and annotations that Flyte gives every native pod, and tells no connector."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bide.adapter import BideError
from bide_flyte.backend import read_configs, setting

Defaults = Mapping[str, Mapping[str, str]]


def read_defaults(files: Sequence[Path]) -> Defaults:
    """Flyte's own, unless its configuration replaces them. As in Flyte, the last file wins."""
    found = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}
    for file in files:
        for config in read_configs(file):
            for field in ("labels", "annotations"):
                given = setting(config, ("plugins", "k8s", f"default-{field}"))
                if given is None:
                    continue
                # Flyte takes a list of mappings too, which keeps the case of the names.
                parts: list[Any] = given if isinstance(given, list) else [given]
                if not all(isinstance(part, dict) for part in parts):
                    raise BideError(f"{file}: plugins.k8s.default-{field} is not a mapping")
                found[field] = {str(k): _text(v) for part in parts for k, v in part.items()}
    return found


def _text(value: object) -> str:
    """As Flyte reads a value that YAML has not quoted."""
    return str(int(value)) if isinstance(value, bool) else "" if value is None else str(value)
