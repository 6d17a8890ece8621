"""The two ways to end a Flyte pod: so that its task fails for good, or so that it is retried.

Letting the kubelet end the pod is neither. Flyte reads that as a lost node, spends its three
system retries, and then fails the task with the user's retries unused. So the pod is made to show
a reason for waiting on which Flyte does the one or the other.
"""

from bide.adapter import Mark, Pod, Step
from bide_flyte.backend import Backend


def end(pod: Pod, mark: Mark, now: float, backend: Backend) -> Step | None:
    """The next step that ends the pod, and has Flyte show the mark's message."""
    return backend.reasons.end(pod, mark, now, mark.verdict.message)
