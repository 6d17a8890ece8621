"""What an adapter needs to have the Mutator change its engine's new objects."""

from bide.admission.mutation import Changes, Mutation, Unchanged
from bide.admission.remedies import apply_remedies
from bide.verdicts.labels import WAITS_FOR_LABEL

__all__ = ["WAITS_FOR_LABEL", "Changes", "Mutation", "Unchanged", "apply_remedies"]
