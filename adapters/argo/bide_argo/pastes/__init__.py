"""Argo's part in `bide explain`: a Workflow, `argo get`, the controller's log, Kubeflow's UI."""
