"""Workflows whose volume claims a quota refuses: how one is read, and how it is ended."""
