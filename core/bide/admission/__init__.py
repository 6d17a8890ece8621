"""The one admission server, and its routes.

The Gate gives pods their turn at a full quota. The Mutator protects new workflows and pods.
"""

from bide.admission.gates import Gates
from bide.admission.mutator import Mutator
from bide.admission.server import DEFAULT_PORT, AdmissionError, AdmissionServer

__all__ = ["DEFAULT_PORT", "AdmissionError", "AdmissionServer", "Gates", "Mutator"]
