"""Argo's part in `bide manifests`: the permissions of the loop that minds Jobs."""

import argparse

from bide.adapter.deploy import Part, Permission, Settings

JOBS = Part(
    "argo-jobs",
    (
        Permission(
            "events", ("list", "watch", "create"), "Find Jobs that are refused pods, and say so"
        ),
        Permission("jobs.batch", ("get",), "See whether such a Job has ever had a pod"),
        Permission("jobs.batch", ("delete",), "End the wait of such a Job", acts=True),
        Permission("pods", ("get",), "Read the policy of the step that made it"),
        Permission("pods", ("patch",), "Give that step the cause", acts=True),
    ),
    only_with="argoproj.io",
)


def settings(args: argparse.Namespace) -> Settings:
    return Settings(flags=("--no-argo-jobs",) if args.no_argo_jobs else ())
