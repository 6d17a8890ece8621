"""What every part of the server shares: the controller loop, leaders, and the served namespaces."""
