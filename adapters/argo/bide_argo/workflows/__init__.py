"""Argo's workflows as plain data, for `harden`, `check` and `why` alike."""
