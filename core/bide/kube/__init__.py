"""All cluster I/O: one client, and informers that keep a copy of a collection."""

from bide.kube.client import ApiError, Client, ClusterError, api_path, core_path
from bide.kube.informer import Informer

__all__ = ["ApiError", "Client", "ClusterError", "Informer", "api_path", "core_path"]
