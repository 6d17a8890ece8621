"""What an adapter needs to add roles, flags and ports to `bide manifests`."""

from bide.deploy.confinement import changes_only
from bide.deploy.permissions import RUNNER
from bide.deploy.terms import (
    CLUSTER,
    FILES,
    Part,
    Permission,
    Port,
    Settings,
    namespace_name,
    pods_of,
)

__all__ = [
    "CLUSTER",
    "FILES",
    "RUNNER",
    "Part",
    "Permission",
    "Port",
    "Settings",
    "changes_only",
    "namespace_name",
    "pods_of",
]
