"""The end of a failed pod's log, which the attempt's record keeps when the pod has gone."""

import asyncio
import logging

from bide.kube import ApiError, Client, core_path
from bide.verdicts.objects import Pod

log = logging.getLogger(__name__)

_LINES, _KEPT_BYTES = 80, 4096
_MOST_READ = 2**20
# The result waits for this, and the pod's node may be gone.
_PATIENCE = 20.0


async def read_log_tail(client: Client, pod: Pod, main: str | None) -> str:
    """The last lines of the container that failed, or "" if they cannot be had."""
    if not (container := _telling_container(pod, main)):
        return ""
    meta = pod.metadata
    path = f"{core_path('pods', meta.namespace, meta.name)}/log"
    try:
        async with asyncio.timeout(_PATIENCE):
            for lines in (_LINES, 1):  # the limit on bytes cuts off the end, and not the start
                query = {"tailLines": lines, "limitBytes": _MOST_READ}
                body = await client.get(path, {"container": container, **query})
                if len(body) < _MOST_READ:
                    return body[-_KEPT_BYTES:].decode(errors="replace")
    except (ApiError, TimeoutError) as error:
        # The permission is optional.
        level = logging.DEBUG if isinstance(error, ApiError) and error.code == 403 else logging.INFO
        why = str(error) or "timed out"
        log.log(level, "cannot read the log of pod %s/%s: %s", meta.namespace, meta.name, why)
    return ""


def _telling_container(pod: Pod, main: str | None) -> str | None:
    """The main container if it has run. Or else the first that failed, or the first that ran."""
    started = [status for status in pod.statuses if status.has_started]
    if any(status.name == main for status in started):
        return main
    for status in sorted(started, key=lambda status: pod.is_sidecar(status.name)):
        if (ended := status.state.terminated or status.last_state.terminated) and ended.exit_code:
            return status.name
    return next((s.name for s in started if s in pod.status.container_statuses), None)
