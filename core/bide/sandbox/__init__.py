"""A private Kubernetes cluster that needs no root and no Docker.

etcd, the API server, the scheduler and the controller manager are real. The nodes and the
registry are simulated.
"""

from bide.sandbox.cluster import Sandbox
from bide.sandbox.programs import SandboxError

__all__ = ["Sandbox", "SandboxError"]
