"""The server's one watch on Nodes, and each controller's questions to it.

The first question opens the watch. No controller depends on it: if it is refused or lost, pods are
judged without its facts.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from bide.capacity.fit import NO_FACTS
from bide.capacity.nodes import Nodes, Question, question_of
from bide.control.workqueue import WorkQueue
from bide.kube import ApiError, Client, core_path
from bide.kube.decoding import Unreadable
from bide.kube.reflector import Reflector
from bide.verdicts.diagnosis import NodeFacts
from bide.verdicts.objects import Node, Pod, epoch

log = logging.getLogger(__name__)

NODES_PART = "nodes"
WITHOUT_NODES = "bide goes by what pods and Events say of them, and forces no delete"

_PATH = core_path("nodes", None)
# How long a pod's verdict waits for a watch that is connecting, so that it need not be taken back.
_PATIENCE = 10.0
_AFTER_REFUSAL = 300.0
# Nodes come and go in bursts, and the answers are checked once for each.
_BURST = 1.0


class _Refused(Exception):
    """The API server has never let the Nodes be watched."""


class NodeWatch:
    """The watch, which is open while it has a listener, and the `Store` of its reflector.

    A listener is called when an answer may have changed, which a heartbeat never does.
    """

    def __init__(self, client: Client) -> None:
        # Whether the log has said already that the Nodes may not be read.
        self.has_complained = False
        self._client, self.clock = client, client.clock
        self._nodes = Nodes()
        self._listeners: set[Callable[[], None]] = set()
        self._watching: asyncio.Task[None] | None = None
        self._unlisted: set[str] = set()
        self._is_current = False
        # While it is not current: until when it is waited for, from the first question on.
        self._expected_by: float | None = None

    def add_listener(self, listener: Callable[[], None]) -> None:
        self._listeners.add(listener)
        self._watching = self._watching or asyncio.create_task(self._run())

    def remove_listener(self, listener: Callable[[], None]) -> None:
        self._listeners.discard(listener)
        if self._watching and not self._listeners:
            self._watching.cancel()
            self._watching, self._nodes = None, Nodes()
            self._is_current, self._expected_by = False, None

    def answer(self, question: Question) -> NodeFacts | None:
        """The facts, or None while the watch is about to connect."""
        if self._is_current:
            return self._nodes.answer(question)
        if isinstance(question, tuple) and question[1] is None:
            return NO_FACTS  # most pods are unready for a moment as they end
        if self._expected_by is None:
            self._expected_by = self.clock.monotonic() + _PATIENCE
        return None if self.clock.monotonic() < self._expected_by else NO_FACTS

    async def read_afresh(self, pod: Pod) -> NodeFacts:
        """What the API server itself says of the pod's node, as a watch can be behind."""
        query = {"fieldSelector": f"metadata.name={pod.spec.node_name}"}
        listing = Reflector(self._client, _PATH, Node, query).pages()
        found = [_readable(node) async for page, _ in listing for node in page]
        return Nodes(found).facts(pod, self.clock.now())

    def begin_listing(self) -> None:
        self._unlisted = self._nodes.names()

    def put(self, item: Node | Unreadable) -> None:
        self._unlisted.discard(item.metadata.name)
        if self._nodes.put(_readable(item)) and self._is_current:
            self._tell()

    def end_listing(self) -> None:
        for name in self._unlisted:
            self._nodes.remove(name)
        self._unlisted = set()

    def remove(self, item: Node | Unreadable) -> None:
        self._nodes.remove(item.metadata.name)
        self._tell()

    def connected(self, after_outage: bool) -> None:
        self._is_current, self._expected_by = True, None
        self._tell()

    def disconnected(self, refusal: ApiError | None) -> None:
        self._is_current = False
        if refusal:
            raise _Refused

    async def _run(self) -> None:
        while True:
            with suppress(_Refused):
                await Reflector(self._client, _PATH, Node).run(self)
            self._nodes, self._expected_by = Nodes(), 0.0
            if not self.has_complained:
                self.has_complained = True
                remedy = "`bide manifests --read-nodes` prints the role."
                log.info("bide may not read Nodes. So %s. %s", WITHOUT_NODES, remedy)
            self._tell()
            await self.clock.sleep(_AFTER_REFUSAL)

    def _tell(self) -> None:
        for listener in self._listeners:
            listener()


def _readable(item: Node | Unreadable) -> Node:
    """A Node that cannot be read is there all the same, and may be of any size."""
    return Node(item.metadata) if isinstance(item, Unreadable) else item


@dataclass(slots=True)
class _Askers:
    """The keys that have one question, and the answer that they were given."""

    question: Question
    answer: NodeFacts | None
    keys: set[str] = field(default_factory=set)


class NodeQuestions:
    """One controller's open questions. A key comes up again when its answer changes."""

    def __init__(self, watch: NodeWatch, work: WorkQueue) -> None:
        self._watch, self._work = watch, work
        self._by_question: dict[Question, _Askers] = {}
        self._by_key: dict[str, _Askers] = {}
        self._is_stale = False
        self._reviewing: asyncio.Task[None] | None = None

    def facts(self, key: str, pod: Pod, now: float) -> NodeFacts | None:
        """What the Nodes say of this key's pod. With None, the key comes up when that is known."""
        if (deleted := pod.metadata.deletion_timestamp) and now < (due := epoch(deleted)):
            self._work.add_at(key, due)
        if (question := question_of(pod, now)) is None:
            if self._by_key:
                self.forget(key)
            return NO_FACTS
        self._watch.add_listener(self._on_change)
        answer = self._watch.answer(question)
        askers = self._by_question.setdefault(question, _Askers(question, answer))
        if self._by_key.get(key) is not askers:
            self.forget(key)
            self._by_key[key] = askers
        askers.keys.discard(key)
        self._give(askers, answer)
        askers.keys.add(key)
        if answer is None:
            self._work.add_after(key, _PATIENCE)
        return answer

    def forget(self, key: str) -> None:
        if askers := self._by_key.pop(key, None):
            askers.keys.remove(key)
            if not askers.keys:
                del self._by_question[askers.question]

    def shut_down(self) -> None:
        self._watch.remove_listener(self._on_change)
        if self._reviewing:
            self._reviewing.cancel()

    def _give(self, askers: _Askers, answer: NodeFacts | None) -> None:
        if answer != askers.answer:
            askers.answer = answer
            for key in askers.keys:
                self._work.add(key)

    def _on_change(self) -> None:
        self._is_stale = True
        if self._by_question and (self._reviewing is None or self._reviewing.done()):
            self._reviewing = asyncio.create_task(self._review())

    async def _review(self) -> None:
        while self._is_stale:
            self._is_stale = False
            for askers in list(self._by_question.values()):
                self._give(askers, self._watch.answer(askers.question))
                await asyncio.sleep(0)  # a tenant can give each pod a shape of its own
            await self._watch.clock.sleep(_BURST)
