"""What volume claims count against a ResourceQuota."""

from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction

from bide.verdicts.objects import Fields, Metadata, Resources
from bide.verdicts.quantity import QuantityError, parse_quantity

_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_OF_CLASS = ".storageclass.storage.k8s.io/"


class ClaimSpec(Fields, frozen=True):
    """The part of a claim's spec that chooses its volume and its quotas."""

    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_name: str = ""
    resources: Resources = Resources()


class Claim(Fields, frozen=True):
    """A PersistentVolumeClaim, or the template of one."""

    metadata: Metadata = Metadata()
    spec: ClaimSpec = ClaimSpec()

    @property
    def storage_class(self) -> str | None:
        """None asks for the default class, and "" for a volume that has none."""
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    def charge(self, resource: str) -> Fraction:
        """What the claim takes of one of a quota's resources. What cannot be read counts as 0."""
        of_class, _, what = resource.rpartition(_OF_CLASS)
        if of_class and of_class != self.storage_class:
            return Fraction(0)
        if what == "requests.storage":
            with suppress(QuantityError):
                return parse_quantity((self.spec.resources.requests or {}).get("storage", 0))
        return Fraction(what in ("persistentvolumeclaims", "count/persistentvolumeclaims"))


def charge_of_claims(claims: Iterable[Claim], resource: str) -> Fraction:
    """What claims that must exist at the same time take of one of a quota's resources."""
    return sum((claim.charge(resource) for claim in claims), Fraction(0))
