"""What one namespace's tasks own, for the Gate: who waits for whom, and who must give way."""

from collections.abc import Callable, Collection
from contextlib import ExitStack

import msgspec

from bide.capacity.charge import charge_of
from bide.capacity.claimant import Holding
from bide.capacity.families import Families, Member
from bide.capacity.usage import Usage
from bide.control.namespace import Namespace
from bide.control.runs import live_runs
from bide.kube import api_path
from bide.kube.decoding import decode
from bide.kube.kinds import PartialObject
from bide.kube.view import Listener, View
from bide.verdicts.labels import OBJECT_NAME
from bide.verdicts.objects import Pod

# How long a deadlock must stand before a task is failed, and before each next child of its parent.
FIRST_VICTIM, NEXT_VICTIM = 30.0, 5.0

_read_metadata = msgspec.json.Decoder(PartialObject).decode


class FamilyWatch:
    """The keeper of `families`. `on_end` hears the UID of each task's object that has ended."""

    def __init__(self, namespace: Namespace, usage: Usage, on_end: Callable[[str], None]) -> None:
        self.families = Families(usage)
        self._namespace, self._on_end = namespace, on_end
        self._now = namespace.server.client.clock.monotonic
        self._kinds = namespace.server.shared(live_runs)
        self._views: dict[str, View[PartialObject]] = {}
        self._watching = ExitStack()
        # By a holder's UID: that of its pod.
        self._pods: dict[str, str] = {}
        # Since when each child has been deadlocked, and the parent that was chosen to give way.
        self._stuck_since: dict[str, float] = {}
        self._yielding = ""

    def follow(self, engine: str) -> None:
        """Watch the objects of this engine's tasks, from now until `close`."""
        if engine not in self._views and engine in self._kinds:
            view = self._views[engine] = self._namespace.view(self._kinds[engine][1])
            self._watching.enter_context(view.followed_by(Listener(self._on_task)))

    def close(self) -> None:
        self._on_end = lambda uid: None
        self._watching.close()

    def on_pod(self, pod: Pod, holding: Holding, *, is_gone: bool) -> None:
        """Take note of a real pod's present state, or of its last."""
        meta, holders = pod.metadata, self.families.holders
        if not (owner := meta.owner):
            return
        is_known = self._pods.get(owner.uid) == meta.uid
        if is_gone or pod.finished or meta.deletion_timestamp:
            if is_known:
                del self._pods[owner.uid]
                if (member := holders.pop(owner.uid, None)) and pod.status.phase == "Succeeded":
                    self.families.note_success(member)
            return
        if not is_known or owner.uid not in holders:
            self._pods[owner.uid] = meta.uid
            holders[owner.uid] = Member(owner.uid, holding.kind, charge_of(pod.spec))
            self.families.note_child(holders[owner.uid])
        if pod.status.phase == "Running" and holders[owner.uid].alone_since is None:
            holders[owner.uid].alone_since = self._now()

    def promise(self, member: Member) -> None:
        """Count a task that has its turn as one that holds quota."""
        self.families.holders.setdefault(member.uid, member)

    def withdraw(self, member: Member) -> None:
        if self.families.holders.get(member.uid) is member:
            del self.families.holders[member.uid]

    def may_start(self, member: Member) -> bool:
        """Without the right to read the tasks' objects, no room is kept."""
        is_blind = any(view.refusal for view in self._views.values())
        return is_blind or self.families.may_start(member, self._now())

    def victims(self, waiting: Collection[Member], kept_back: Collection[str]) -> list[str]:
        """The UIDs of the tasks that must fail now to end a deadlock. `waiting` is oldest first.

        That is the newest child. If its parent still waits for others, those follow, as nothing
        else frees that parent's quota.
        """
        now, families = self._now(), self.families
        is_current = all(view.current.is_set() for view in self._views.values())
        stuck = families.deadlocked(waiting, kept_back, now) if is_current else []
        since = self._stuck_since = {x.uid: self._stuck_since.get(x.uid, now) for x in stuck}
        if siblings := [uid for uid in since if families.parent_of(uid) == self._yielding]:
            chosen = [uid for uid in siblings if now >= since[uid] + NEXT_VICTIM]
        else:
            is_due = since and now >= min(since.values()) + FIRST_VICTIM
            chosen = [stuck[-1].uid] if is_due else []
        if chosen:
            self._yielding, self._stuck_since = families.parent_of(chosen[0]), {}
        return chosen

    async def was_given_up(self, engine: str, uid: str, name: str) -> bool:
        """Whether a task's object that is no longer live has ended by itself, and is no abort."""
        if engine not in self._kinds or not OBJECT_NAME.fullmatch(name):
            return False
        kind, client = self._kinds[engine][0], self._namespace.server.client
        body = await client.get(api_path(kind.api_version, kind.plural, self._namespace.name, name))
        meta = decode(_read_metadata, body).metadata
        return meta.uid == uid and not meta.deletion_timestamp

    def _on_task(self, old: PartialObject | None, new: PartialObject | None) -> None:
        if new:
            owner = new.metadata.owner
            self.families.add(new.metadata.uid, owner.uid if owner else "")
        elif old:
            self.families.remove(old.metadata.uid, self._now())
            self._on_end(old.metadata.uid)
