"""Flyte's part in `bide check`."""
