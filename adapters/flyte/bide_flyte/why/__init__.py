"""Flyte's part in `bide why`."""
