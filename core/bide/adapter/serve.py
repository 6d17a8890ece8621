"""What an adapter needs to run a controller or a service inside `bide serve`."""

from bide.control.controller import Controller, Step
from bide.control.namespace import Namespace
from bide.control.server import Server
from bide.kube import ApiError, Client, api_path, core_path
from bide.kube.backoff import pause_after, persist
from bide.kube.view import Source
from bide.runner import Attempt, Phase, Runner, RunnerError

__all__ = [
    "ApiError",
    "Attempt",
    "Client",
    "Controller",
    "Namespace",
    "Phase",
    "Runner",
    "RunnerError",
    "Server",
    "Source",
    "Step",
    "api_path",
    "core_path",
    "pause_after",
    "persist",
]
