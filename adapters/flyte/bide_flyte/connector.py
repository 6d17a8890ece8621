# mypy: disable-error-code="import-untyped", allow-subclassing-any
"""The module that hosts bide's connector in flytekit's own server:

    BIDE_NAMESPACES=team-development pyflyte serve connector --modules bide_flyte.connector

That server has no hook for start-up. So importing this module starts the Runner, on a thread of
its own, and returns once it has read the namespaces.
"""

import argparse
import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from flyteidl.admin.agent_pb2 import CreateTaskRequest
from flytekit import logger
from flytekit.extend.backend.base_connector import AsyncConnectorBase, ConnectorRegistry, Resource
from google.protobuf.json_format import MessageToDict

from bide.adapter import BideError, SitePolicy, first_cause, installed_plugins
from bide.adapter.commands import site_policy_from
from bide.adapter.serve import Client, Runner, Server
from bide_flyte.connector_service.defaults import Defaults, read_defaults
from bide_flyte.connector_service.handler import Handler
from bide_flyte.connector_service.ticket import Ticket
from bide_flyte.contract import TASK_TYPE

__all__: list[str] = []

T = TypeVar("T")


class _Connector(AsyncConnectorBase):
    """bide's connector, in the form that flytekit's server hosts."""

    name = "bide"

    def __init__(
        self, namespaces: tuple[str, ...], site: SitePolicy, defaults: Defaults, logs: str
    ) -> None:
        ticket: Any = Ticket
        super().__init__(task_type_name=TASK_TYPE, metadata_type=ticket)
        started: Future[tuple[Handler, asyncio.AbstractEventLoop]] = Future()

        async def run() -> None:
            async with Client.connect() as client, asyncio.TaskGroup() as tasks:
                server = Server(client, installed_plugins(), namespaces, site)
                runner, handler = Runner.of(server), Handler(server, defaults, logs)
                tasks.create_task(runner.run())
                await runner.ready.wait()
                started.set_result((handler, asyncio.get_running_loop()))
                await handler.sweep()

        def main() -> None:
            try:
                asyncio.run(run())
            except Exception as error:
                if started.done():
                    # A server that stays up without its Runner would freeze every task.
                    logger.exception("bide: the Runner has stopped, so the server does too")
                    os._exit(1)
                started.set_exception(first_cause(error))

        threading.Thread(target=main, name="bide", daemon=True).start()
        self._handler, self._loop = started.result()

    async def create(
        self, task_template: Any, output_prefix: str, task_execution_metadata: Any, **_: Any
    ) -> Ticket:
        request = CreateTaskRequest(
            template=task_template.to_flyte_idl(),
            output_prefix=output_prefix,
            task_execution_metadata=task_execution_metadata.to_flyte_idl(),
        )
        return await self._ask(self._handler.create(request))

    async def get(self, resource_meta: Any, **_: Any) -> Resource:
        found = await self._ask(self._handler.get(resource_meta))
        details = MessageToDict(found.custom_info)
        return Resource(found.phase, found.message, list(found.log_links), custom_info=details)

    async def delete(self, resource_meta: Any, **_: Any) -> None:
        await self._ask(self._handler.delete(resource_meta))

    async def _ask(self, call: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self._loop))


def _from_environment() -> _Connector:
    names = os.environ.get("BIDE_NAMESPACES", "").replace(",", " ").split()
    if not names:
        raise BideError("set BIDE_NAMESPACES to the namespaces to serve, with commas between them")
    policy, config = (os.environ.get(name) for name in ("BIDE_POLICY", "BIDE_FLYTE_CONFIG"))
    site = site_policy_from(argparse.Namespace(policy=policy and Path(policy), set=[]))
    defaults = read_defaults([Path(config)] if config else [])
    logs = os.environ.get("BIDE_CONNECTOR_LOGS", "")
    return _Connector(tuple(dict.fromkeys(names)), site, defaults, logs)


ConnectorRegistry.register(_from_environment())
