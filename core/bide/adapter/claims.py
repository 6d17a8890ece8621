"""What an adapter needs to weigh volume claims against a quota."""

from bide.capacity.charge import ResourceQuota
from bide.capacity.claims import Claim, charge_of_claims
from bide.verdicts.quota import QuotaRefusal, Shortfall, parse_refusal

__all__ = [
    "Claim",
    "QuotaRefusal",
    "ResourceQuota",
    "Shortfall",
    "charge_of_claims",
    "parse_refusal",
]
