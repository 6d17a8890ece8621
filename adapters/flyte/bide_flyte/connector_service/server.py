# mypy: disable-error-code="import-untyped", allow-subclassing-any
"""The gRPC server of `bide serve --connector`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import grpc
from flyteidl.admin import agent_pb2 as messages
from flyteidl.service import agent_pb2_grpc as services
from grpc_health.v1 import health, health_pb2_grpc

from bide.adapter import MESSAGE_PREFIX, BideError
from bide.adapter.serve import ApiError, Runner, Server
from bide_flyte.connector_service.defaults import read_defaults
from bide_flyte.connector_service.handler import Handler
from bide_flyte.connector_service.ticket import Ticket, TicketError
from bide_flyte.contract import TASK_TYPE

log = logging.getLogger("bide.connector")

_OPTIONS = (
    # Create carries the task's inputs. We never read them, but gRPC's own limit is 4 MiB.
    ("grpc.max_receive_message_length", 256 * 1024 * 1024),
    # Or a second server would share the port in silence.
    ("grpc.so_reuseport", 0),
)
_TIME_TO_FINISH_CALLS = 2.0


async def serve(server: Server, address: str, flyte_config: Sequence[Path], logs: str) -> None:
    """Run the Runner, and once it has read every namespace, answer Flyte. Ends when cancelled."""
    runner = Runner.of(server)
    handler = Handler(server, read_defaults(flyte_config), logs)
    listener = grpc.aio.server(options=_OPTIONS)
    services.add_AsyncAgentServiceServicer_to_server(_Tasks(handler), listener)
    services.add_AgentMetadataServiceServicer_to_server(_Description(), listener)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), listener)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(runner.run())
        await runner.ready.wait()
        try:
            port = listener.add_insecure_port(address)
        except RuntimeError:
            raise BideError(
                f"the connector cannot listen on {address}: the port is taken, or the address is "
                "not this machine's"
            ) from None
        try:
            await listener.start()
            log.info("the connector listens on %s:%d", address.rpartition(":")[0], port)
            await handler.sweep()
        finally:
            await listener.stop(_TIME_TO_FINISH_CALLS)


class _Tasks(services.AsyncAgentServiceServicer):
    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    async def CreateTask(self, request: Any, context: Any) -> messages.CreateTaskResponse:
        async with _answering(context):
            ticket = await self._handler.create(request)
        return messages.CreateTaskResponse(resource_meta=ticket.encode())

    async def GetTask(self, request: Any, context: Any) -> messages.GetTaskResponse:
        async with _answering(context):
            resource = await self._handler.get(Ticket.decode(request.resource_meta))
        return messages.GetTaskResponse(resource=resource)

    async def DeleteTask(self, request: Any, context: Any) -> messages.DeleteTaskResponse:
        async with _answering(context):
            await self._handler.delete(Ticket.decode(request.resource_meta))
        return messages.DeleteTaskResponse()


class _Description(services.AgentMetadataServiceServicer):
    _AGENT = messages.Agent(
        name=TASK_TYPE, supported_task_categories=[messages.TaskCategory(name=TASK_TYPE)]
    )

    async def GetAgent(self, request: Any, context: Any) -> messages.GetAgentResponse:
        return messages.GetAgentResponse(agent=self._AGENT)

    async def ListAgents(self, request: Any, context: Any) -> messages.ListAgentsResponse:
        return messages.ListAgentsResponse(agents=[self._AGENT])


@asynccontextmanager
async def _answering(context: Any) -> AsyncIterator[None]:
    try:
        yield
    except TicketError as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"{MESSAGE_PREFIX}{error}")
    except ApiError as error:
        await context.abort(grpc.StatusCode.UNAVAILABLE, f"{MESSAGE_PREFIX}{error}")
    except BideError as error:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"{MESSAGE_PREFIX}{error}")
