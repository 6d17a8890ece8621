"""The first release's name for `bide.control.server`. New plugins use `bide.adapter.serve`."""

from bide.control.server import ACTIONS_PER_MINUTE, Server

__all__ = ["ACTIONS_PER_MINUTE", "Server"]
