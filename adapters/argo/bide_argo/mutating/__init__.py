"""Argo's part in the Mutator: `harden`'s retries for each new Workflow, and all that it calls."""
