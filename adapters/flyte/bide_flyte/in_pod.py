# mypy: disable-error-code="import-untyped"
"""What runs inside a `Bide` task's pod, around the user's module.

flytekit loads a task through a resolver. This one wraps the task's own, which gives it a turn
before the user's code, even if that code cannot be imported.
"""

import atexit
import os
import re
import sys
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from flyteidl.core.errors_pb2 import ContainerError, ErrorDocument
from flyteidl.core.execution_pb2 import ExecutionError
from flytekit import FlyteContextManager, logger
from flytekit.core.constants import ERROR_FILE_NAME
from flytekit.tools.module_loader import load_object_from_module

from bide.adapter import BideError
from bide_flyte.contract import LAST_WORDS, REPORT_BYTES, REPORT_PATH, TASK_TYPE, ErrorKind, Report

__all__ = ["resolver"]

# How much of the task's output its error carries, and of how many writes that may consist.
_TAIL_BYTES, _TAIL_WRITES = 1200, 400
# How flytekit begins to log an error that it has caught. The error's own text has all the rest.
_CAUGHT = re.compile(r"Exception when executing task|!! Begin [\w -]+ Captured by Flyte")


class _Resolver:
    """The task resolver that a `Bide` task's command names."""

    _flyte_reads_errors = False

    def load_task(self, loader_args: list[str]) -> Any:
        """The arguments are the task's own resolver, and then that resolver's."""
        if REPORT_PATH not in os.environ:
            raise BideError(
                f"bide: this Flyte backend does not route the task type {TASK_TYPE!r} to bide's "
                "connector, so the task would have run with no protection. Add the backend "
                "configuration in bide's docs/flyte.md, or write @guarded(...) in place of "
                "task_config=Bide(...)."
            )
        context: Any = FlyteContextManager.current_context()
        error_file = Path(context.execution_state.engine_dir, ERROR_FILE_NAME)
        atexit.register(self._report, error_file)
        _follow_earlier_pods(context.file_access, context.user_space_params)
        location, *arguments = loader_args
        task = load_object_from_module(location).load_task(loader_args=arguments)
        self._flyte_reads_errors = bool(task.interface.to_flyte_idl().outputs.variables)
        _add_last_words(context.file_access, error_file)
        return task

    def _report(self, error_file: Path) -> None:
        """Pass on the error that flytekit caught: the connector cannot read Flyte's storage."""
        # After an exception that flytekit did not catch, `error.pb` may never have been stored.
        if not error_file.exists() or hasattr(sys, "last_value"):
            return
        error = ErrorDocument.FromString(error_file.read_bytes()).error
        if error.kind != ContainerError.RECOVERABLE:
            kind = ErrorKind.FINAL
        elif error.origin == ExecutionError.SYSTEM and not self._flyte_reads_errors:
            kind = ErrorKind.SYSTEM
        else:
            kind = ErrorKind.RECOVERABLE
        report = Report(kind, error.message).encode(int(os.environ[REPORT_BYTES]))
        Path(os.environ[REPORT_PATH]).write_bytes(report)


def _add_last_words(storage: Any, error_file: Path) -> None:
    """Have the error that flytekit stores end with what the task last printed.

    For a task with outputs, Flyte shows that file and nothing that the connector says.
    """
    writes: deque[str] = deque(maxlen=_TAIL_WRITES)
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):  # the task's module has put something odd in its place
            _overhear(stream, writes)
    put_data = storage.put_data

    def put_with_last_words(source: Any, *arguments: Any, **options: Any) -> Any:
        if source == str(error_file.parent) and error_file.exists():
            printed = "".join(list(writes))
            if caught := _CAUGHT.search(printed):
                printed = printed[: printed.rfind("\n", 0, caught.start()) + 1]
            if printed.strip():
                document = ErrorDocument.FromString(error_file.read_bytes())
                tail = printed.encode(errors="replace")[-_TAIL_BYTES:].decode(errors="ignore")
                document.error.message += LAST_WORDS + tail
                error_file.write_bytes(document.SerializeToString())
        return put_data(source, *arguments, **options)

    storage.put_data = put_with_last_words


def _overhear(stream: Any, writes: deque[str]) -> None:
    """The stream stays the same object, so whoever holds it already is heard too."""
    write = stream.write

    def write_and_note(text: str) -> Any:
        written = write(text)
        writes.append(text if len(text) <= 2 * _TAIL_BYTES else _both_ends(text))
        return written

    stream.write = write_and_note


def _both_ends(text: str) -> str:
    return f"{text[:_TAIL_BYTES]} ... {text[-_TAIL_BYTES:]}"


def _follow_earlier_pods(storage: Any, parameters: Any) -> None:
    """The pods of one attempt share its folders, where Flyte expects one pod to each.

    So resume from an earlier pod's checkpoint, as a retry would. And remove the error that it
    stored while it was being evicted, which Flyte would read in place of this pod's outputs.
    """
    try:
        stale = f"{parameters.output_metadata_prefix}/{ERROR_FILE_NAME}"
        if storage.exists(stale):
            storage.get_filesystem_for_path(stale).rm_file(stale)
        checkpoint = parameters._checkpoint
        if checkpoint and storage.exists(checkpoint._checkpoint_dest):
            checkpoint._checkpoint_src = checkpoint._checkpoint_dest
    except Exception as error:  # each store has its own; flytekit will meet and judge a real one
        logger.warning(f"bide: cannot take over from this attempt's earlier pods: {error!r}")


resolver = _Resolver()
