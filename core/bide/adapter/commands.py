"""What an adapter needs to add a command or a flag."""

from bide.commands.options import add_policy_options, policy_from, site_policy_from
from bide.commands.text import plain

__all__ = ["add_policy_options", "plain", "policy_from", "site_policy_from"]
