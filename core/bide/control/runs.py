"""The collections of the engines' live runs, which the Watcher and the Gate share."""

from bide.control.server import Server
from bide.kube.kinds import PartialObject
from bide.kube.view import Source
from bide.verdicts.steering import RunKind


def live_runs(server: Server) -> dict[str, tuple[RunKind, Source[PartialObject]]]:
    """By engine: the kind of its runs, and those that have not ended. Use `server.shared`."""
    return {
        kind.engine: (kind, Source(kind.api_version, kind.plural, PartialObject, live, True))
        for kind in server.plugins.hook.bide_run_kind()
        for live in [{"labelSelector": kind.live}]
    }
