"""The settings of Argo's workflow controller, as its ConfigMap holds them."""

from bide_argo.hardening.splicer import YamlSource
from bide_argo.workflows.manifest import Data
from bide_argo.workflows.shape import CONTROLLER, check_shape


def settings_in(texts: Data) -> Data:
    """From a ConfigMap's data, which has one key for all or a key for each. Raises HardenError."""
    keys = (*CONTROLLER, "instanceID", "config")
    config = {key: _parsed(texts[key]) for key in keys if key in texts}
    config = config.get("config") or config
    check_shape(config, CONTROLLER, "config", pods=True)
    return config


def _parsed(value: object) -> Data:
    found = next(iter(YamlSource(value).documents()), None) if isinstance(value, str) else value
    return found or {}  # type: ignore[return-value]
