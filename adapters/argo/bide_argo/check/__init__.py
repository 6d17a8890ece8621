"""Argo's part in `bide check`."""
