"""What an adapter needs to run a controller or a service inside `bide serve`."""

from bide.control.ratelimit import Cap
from bide.control.recorder import Reporter
from bide.control.server import Server
from bide.kube import ApiError, Client, Informer, api_path, core_path
from bide.kube.backoff import persist
from bide.runner import Attempt, Phase, Runner, RunnerError

__all__ = [
    "ApiError",
    "Attempt",
    "Cap",
    "Client",
    "Informer",
    "Phase",
    "Reporter",
    "Runner",
    "RunnerError",
    "Server",
    "api_path",
    "core_path",
    "persist",
]
