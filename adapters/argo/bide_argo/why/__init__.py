"""Argo's part in `bide why`."""
