"""A Workflow that waits for a volume claim, as `bide serve` and `bide why` both read it.

Argo makes the claims of `volumeClaimTemplates` before anything else. If a quota refuses one, it
asks again for ever, and heeds neither `activeDeadlineSeconds` nor `argo terminate` meanwhile.
"""

import re
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from bide.adapter import (
    POLICY_ANNOTATION,
    UNREADABLE,
    Diagnosis,
    Fields,
    Metadata,
    Pod,
    causes,
    epoch,
    is_ignored,
)
from bide.adapter.claims import Claim, QuotaRefusal, Shortfall, charge_of_claims, parse_refusal
from bide_argo.deploy import WAIT_ANNOTATION, WAITING
from bide_argo.workflows.references import replace_tags

_FORMAT_VERSION = 1
_REFUSED = re.compile(r'persistentvolumeclaims "([^"]+)" is forbidden: ')


class ClaimWait(msgspec.Struct, frozen=True):
    """The annotation `bide/claim-wait`: when a server first saw the wait, and when it ends it.

    No time of Argo's says when the wait began: the workflow may have been suspended, or have
    waited for a lock, before it.
    """

    # The workflow that this is about, as `argo resubmit` copies annotations.
    uid: str
    since: float
    deadline: float
    version: int = _FORMAT_VERSION


class _Parameter(Fields, frozen=True):
    name: str = ""
    value: Any = None


class _Arguments(Fields, frozen=True):
    parameters: tuple[_Parameter, ...] = ()


class _Mount(Fields, frozen=True):
    name: str = ""


class _Container(Fields, frozen=True):
    volume_mounts: tuple[_Mount, ...] = ()


class _Template(Fields, frozen=True):
    container: _Container | None = None
    script: _Container | None = None
    container_set: _Container | None = None


class _Spec(Fields, frozen=True):
    suspend: bool | None = None
    arguments: _Arguments = _Arguments()
    pod_metadata: Metadata | None = None
    volume_claim_templates: tuple[Claim, ...] = ()
    templates: tuple[_Template, ...] = ()


class _Status(Fields, frozen=True):
    phase: str = ""
    message: str = ""
    started_at: datetime | None = None
    conditions: tuple[dict[str, str], ...] = ()
    persistent_volume_claims: tuple[_Mount, ...] = ()
    stored_workflow_template_spec: _Spec | None = None


class WaitingWorkflow(Fields, frozen=True):
    """A Workflow, as far as the wait for its claims depends on it. Its nodes are not read."""

    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def refusal(self) -> QuotaRefusal | None:
        """The quota's last answer to Argo, if the workflow waits on one."""
        waits = self.status.phase == "Pending" and self.status.message.startswith(WAITING)
        return parse_refusal(self.status.message[:16_000]) if waits else None

    @property
    def policy(self) -> str:
        """The stored policy that its pods would get, or else the workflow's own."""
        pods = (self._spec.pod_metadata or Metadata()).annotations
        text = pods.get(POLICY_ANNOTATION, self.metadata.annotations.get(POLICY_ANNOTATION, ""))
        given = self._spec.arguments.parameters
        values = {f"workflow.parameters.{each.name}": str(each.value)[:256] for each in given}
        return replace_tags(text[:8192], lambda tag: values.get(tag[1].strip(), tag[0]))

    @property
    def stored_wait(self) -> ClaimWait | None:
        """The annotation, unless it is damaged or from before an `argo retry`."""
        text = self.metadata.annotations.get(WAIT_ANNOTATION, "")
        try:
            wait = msgspec.json.decode(text, type=ClaimWait)
        except UNREADABLE:
            return None
        is_ours = (wait.version, wait.uid) == (_FORMAT_VERSION, self.metadata.uid)
        return wait if is_ours and self.began <= wait.since <= wait.deadline < 2**36 else None

    @property
    def began(self) -> float:
        return epoch(self.status.started_at) or 0.0

    @property
    def is_ignored(self) -> bool:
        holders = filter(None, (self.metadata, self._spec.pod_metadata))
        return any(is_ignored(Pod(each)) for each in holders)

    @property
    def hands_off(self) -> str:
        """Why the workflow must not be ended, as a clause, or "" if it may be."""
        if self.is_ignored:
            return "it has bide/ignore"
        if self.spec.suspend or self._spec.suspend:
            return "it is suspended"
        # Argo can ask again for claims that it has, and steps may have run by then.
        made = {each.name for each in self.status.persistent_volume_claims}
        if all(each.metadata.name in made for each in self._spec.volume_claim_templates):
            return "all of its claims have been made"
        return "Argo may go on without that claim" if self._may_go_on() else ""

    def diagnosis(self, found: Diagnosis) -> Diagnosis:
        """The judge's diagnosis of the refusal, given that all the claims must fit together."""
        refusal = self.refusal
        if not refusal or found.cause is not causes.QUOTA_FULL:
            return found
        if hopeless := self._hopeless_together(refusal):
            numbers = "; ".join(map(str, hopeless))
            fix = f"Ask for less, or have quota {refusal.quota} raised."
            hint = f"For the workflow's claims together, {numbers}. {fix}"
            return replace(found, cause=causes.QUOTA_NEVER_FITS, hint=hint)
        paused = any(short.paused for short in refusal.shortfalls)
        once = "its limit is raised from 0" if paused else "other claims are deleted"
        numbers = "; ".join(map(str, refusal.shortfalls))
        return replace(found, hint=f"{numbers}. The claim fits quota {refusal.quota} once {once}.")

    @property
    def _spec(self) -> _Spec:
        return self.status.stored_workflow_template_spec or self.spec

    def _refused_claim(self) -> Claim | None:
        found = _REFUSED.match(self.status.message, len(WAITING))
        name = found and found[1].removeprefix(f"{self.metadata.name}-")
        return next((c for c in self._spec.volume_claim_templates if c.metadata.name == name), None)

    def _hopeless_together(self, refusal: QuotaRefusal) -> list[Shortfall]:
        """A quota's scope can only tell claims apart by their attributes class."""
        if not (refused := self._refused_claim()):
            return []
        scope = refused.spec.volume_attributes_class_name
        claims = self._spec.volume_claim_templates
        alike = [each for each in claims if each.spec.volume_attributes_class_name == scope]
        totals = (
            replace(short, requested=charge_of_claims(alike, short.resource))
            for short in refusal.shortfalls
        )
        return [short for short in totals if short.never_fits and not short.paused]

    def _may_go_on(self) -> bool:
        """Whether Argo is about to skip the refused claim, and nothing is seen to mount it.

        Each try adds the earlier claims to the status again, and Argo goes on once it lists as
        many as there are templates. So such a workflow can succeed.
        """
        made, refused = self.status.persistent_volume_claims, self._refused_claim()
        if not (refused and 0 < len(made) <= len(self._spec.volume_claim_templates)):
            return False
        bodies = (
            body
            for each in self._spec.templates
            for body in (each.container, each.script, each.container_set)
            if body
        )
        mounts = (mount for body in bodies for mount in body.volume_mounts)
        return _Mount(refused.metadata.name) not in (*made, *mounts)
