"""What an adapter needs to add a command or a flag, and to read a file within the limits."""

from bide.address import parse_address
from bide.commands.options import add_policy_options, policy_from, seconds, site_policy_from
from bide.commands.text import plain
from bide.limits import (
    LIMITS,
    LimitError,
    check_data,
    load_yaml,
    read_input,
    safe_loader,
    yaml_events,
)
from bide.verdicts.documents import InputError

__all__ = [
    "LIMITS",
    "InputError",
    "LimitError",
    "add_policy_options",
    "check_data",
    "load_yaml",
    "parse_address",
    "plain",
    "policy_from",
    "read_input",
    "safe_loader",
    "seconds",
    "site_policy_from",
    "yaml_events",
]
