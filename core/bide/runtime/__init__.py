"""The loops that act on a cluster. Their state lives in it, so any may be killed at any moment."""
