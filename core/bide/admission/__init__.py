"""The admission webhook that gives the pods that engines create their turn in the fair queue."""

from bide.admission.server import DEFAULT_PORT, Gate, GateError

__all__ = ["DEFAULT_PORT", "Gate", "GateError"]
