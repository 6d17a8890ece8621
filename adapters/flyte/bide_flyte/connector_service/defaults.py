"""The labels and annotations that Flyte gives every native pod, and tells no connector."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bide_flyte.config import FlyteConfig

Defaults = Mapping[str, Mapping[str, str]]


def read_defaults(files: Sequence[Path]) -> Defaults:
    """Flyte's own, unless its configuration replaces them."""
    config = FlyteConfig(files)
    found = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}
    for field in ("labels", "annotations"):
        if config.has(path := f"plugins.k8s.default-{field}"):
            found[field] = config.strings(path)
    return found
