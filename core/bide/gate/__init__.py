"""The admission webhook that gives an engine's own pods their turn."""
