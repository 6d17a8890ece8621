# mypy: disable-error-code="import-untyped"
"""Create, Get and Delete. They keep no state, so any replica can answer any call, or its repeat.

The port has no authentication. So Create serves only a live execution in a listed namespace, and
Get and Delete only a record that the ticket's execution owns.
"""

import asyncio
import logging
from urllib.parse import quote

from flyteidl.admin.agent_pb2 import CreateTaskRequest, Resource
from flyteidl.core.execution_pb2 import TaskExecution, TaskLog

from bide.adapter import MESSAGE_PREFIX, BideError
from bide.adapter.serve import ApiError, Attempt, Runner, RunnerError, Server
from bide_flyte.connector_service.defaults import Defaults
from bide_flyte.connector_service.execution import KIND, Execution, Refusal, read_execution
from bide_flyte.connector_service.manifest import task_pod
from bide_flyte.connector_service.phases import show
from bide_flyte.connector_service.ticket import FORMAT_VERSION, Ticket

log = logging.getLogger("bide.connector")

_SWEEP_EVERY = 15.0


class Handler:
    """`logs` is the address of a pod's logs, with `{namespace}`, `{pod}` and `{attempt}`.

    Make it before the Runner runs, so that no pod of an execution that has ended starts first.
    """

    def __init__(self, server: Server, defaults: Defaults, logs: str) -> None:
        self._runner, self._client = Runner.of(server), server.client
        self._server = server
        self._defaults, self._logs = defaults, logs
        self._reads: dict[tuple[str, str], asyncio.Task[Execution | None]] = {}
        self._runner.ask_before_each_pod(self._is_wanted)

    async def create(self, request: CreateTaskRequest) -> Ticket:
        try:
            return await self._submit(request)
        except ApiError:
            raise  # it can clear, and the call can be made again
        except BideError as error:
            log.warning("refused task %s: %s", request.template.id.name[:200], error)
            return Ticket(version=FORMAT_VERSION, refused=str(error)[:2000])

    async def get(self, ticket: Ticket) -> Resource:
        if ticket.refused:
            return Resource(phase=TaskExecution.FAILED, message=MESSAGE_PREFIX + ticket.refused)
        try:
            attempt = await self._find(ticket)
        except RunnerError as error:  # the pod may be hours into its work, so this is no failure
            message = f"{MESSAGE_PREFIX}the connector has lost sight of the task: {error}"
            return Resource(phase=TaskExecution.WAITING_FOR_RESOURCES, message=message)
        if attempt is None:
            message = f"{MESSAGE_PREFIX}the attempt's record has been deleted, and its pod with it"
            return Resource(phase=TaskExecution.RETRYABLE_FAILED, message=message)
        phase, message = show(attempt, has_outputs=ticket.outputs)
        resource = Resource(phase=phase, message=message, log_links=self._log_links(attempt))
        resource.custom_info.update({"attempt": attempt.name, "resubmits": attempt.resubmits})
        return resource

    async def delete(self, ticket: Ticket) -> None:
        if not ticket.refused and (attempt := await self._find(ticket)):
            await self._runner.abort(attempt.namespace, attempt.name)

    async def sweep(self) -> None:
        """Abort the attempts of ended executions, for ever.

        Flyte sends no Delete for a Create whose reply it never got, nor if it gives up on one.
        """
        while True:
            await asyncio.gather(*map(self._sweep, self._server.namespaces))
            await self._client.clock.sleep(_SWEEP_EVERY)

    async def _submit(self, request: CreateTaskRequest) -> Ticket:
        run = request.task_execution_metadata
        namespace, wanted = run.namespace, run.task_execution_id.node_execution_id.execution_id
        if namespace not in self._server.namespaces:
            fix = "Add it to the namespaces of `bide serve`."
            if self._server.all_namespaces:
                fix = "Label it bide/mode=protect."
            raise Refusal(f"the connector does not serve namespace {namespace!r}. {fix}")
        execution = await read_execution(self._client, namespace, wanted.name)
        found = execution.execution_id if execution and execution.is_live else None
        matches = found and (found.project, found.domain) == (wanted.project, wanted.domain)
        if not execution or not matches:
            raise Refusal(
                f"namespace {namespace} has no live execution {wanted.project}/{wanted.domain}/"
                f"{wanted.name}. The connector must run in the cluster of Flyte's propeller."
            )
        if not request.output_prefix:
            raise Refusal("the request has no output_prefix, which tells one attempt from another")
        try:
            pod = task_pod(request, execution, self._defaults)
        except (AttributeError, KeyError, TypeError) as error:
            raise Refusal(f"the task's template is malformed: {error!r}") from None

        # Node ids repeat in sub-workflows. The output prefix does not, and ends with the retry.
        uid = execution.metadata.uid
        key = f"{uid}/{request.output_prefix}"
        stem = key.rpartition("/")[0]
        if retry := run.task_execution_id.retry_attempt:
            earlier = {f"{stem}/{number}" for number in range(min(retry, 100))}
            for attempt in self._runner.unfinished(namespace):
                if attempt.key in earlier - {key}:
                    await self._runner.abort(namespace, attempt.name)
        attempt = await self._runner.submit(
            key,
            pod.manifest,
            namespace=namespace,
            policy=pod.policy,
            owner=execution.reference,
            main_container=pod.main_container,
            keep_by_default=True,
            retry_of=f"{stem}/{retry - 1}" if retry else None,
        )
        outputs = bool(request.template.interface.outputs.variables)
        return Ticket(
            version=FORMAT_VERSION,
            namespace=namespace,
            name=attempt.name,
            owner=uid,
            outputs=outputs,
        )

    async def _find(self, ticket: Ticket) -> Attempt | None:
        attempt = await self._runner.get(ticket.namespace, ticket.name)
        return attempt if attempt and _execution_of(attempt)[1] == ticket.owner != "" else None

    async def _is_wanted(self, attempt: Attempt) -> bool:
        """Flyte's Delete can be late, as after an outage, so look before each pod is made."""
        name, uid = _execution_of(attempt)
        if not name:
            return True
        try:
            execution = await self._read(attempt.namespace, name)
        except Refusal as error:
            log.warning("%s/%s starts unchecked: %s", attempt.namespace, attempt.name, error)
            return True
        if not execution or execution.metadata.uid != uid:
            return False  # the cluster is about to delete the record
        if not execution.is_live:
            await self._abort_ended(attempt)
            return False
        return not execution.is_giving_up(attempt.key.removeprefix(f"{uid}/"))

    async def _read(self, namespace: str, name: str) -> Execution | None:
        """The pods of a fan-out share a read that is under way."""
        key = (namespace, name)
        if key not in self._reads:
            self._reads[key] = asyncio.create_task(read_execution(self._client, namespace, name))
            self._reads[key].add_done_callback(lambda _: self._reads.pop(key))
        return await asyncio.shield(self._reads[key])

    async def _abort_ended(self, attempt: Attempt) -> None:
        log.info("aborting %s/%s: its execution is over", attempt.namespace, attempt.name)
        await self._runner.abort(attempt.namespace, attempt.name)

    async def _sweep(self, namespace: str) -> None:
        try:
            await self._abort_all_ended(namespace)
        except Exception as error:  # a tenant's execution must stop no other namespace
            log.warning("cannot look for ended executions in %s: %s", namespace, error)

    async def _abort_all_ended(self, namespace: str) -> None:
        by_execution: dict[tuple[str, str], list[Attempt]] = {}
        for attempt in self._runner.unfinished(namespace):
            by_execution.setdefault(_execution_of(attempt), []).append(attempt)
        by_execution.pop(("", ""), None)
        for (name, _), attempts in by_execution.items():
            execution = await read_execution(self._client, namespace, name)
            if execution and not execution.is_live:  # one that is gone takes its records with it
                for attempt in attempts:
                    await self._abort_ended(attempt)

    def _log_links(self, attempt: Attempt) -> list[TaskLog]:
        if not self._logs or not attempt.pod:
            return []
        address = self._logs
        parts = {"namespace": attempt.namespace, "pod": attempt.pod, "attempt": attempt.name}
        for name, value in parts.items():
            address = address.replace(f"{{{name}}}", quote(value))
        return [TaskLog(name=f"Logs of {attempt.pod}", uri=address)]


def _execution_of(attempt: Attempt) -> tuple[str, str]:
    """The name and UID. They are empty for an attempt that some other user of the Runner made."""
    owner = attempt.owner
    return (owner.name, owner.uid) if owner and owner.kind.lower() == KIND else ("", "")
