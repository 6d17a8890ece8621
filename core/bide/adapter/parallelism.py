"""What an adapter needs to work out how its engine's limit on parallelism is shared."""

from bide.capacity.parallelism import Charge, Graph, Node, account

__all__ = ["Charge", "Graph", "Node", "account"]
