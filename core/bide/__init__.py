"""Is this task waiting, or has it failed?

`diagnose` names the cause of a pod's state or of a refused call, and `decide` turns that into an
action by a `Policy`. Importing this loads no engine's library, and no Kubernetes client.
"""

from bide.errors import BideError
from bide.plugins import diagnose, hookimpl
from bide.verdicts.decision import History, Verdict, decide
from bide.verdicts.diagnosis import Action, Cause, Diagnosis, Observation
from bide.verdicts.documents import InputError, observe
from bide.verdicts.policy import Policy, PolicyError

__all__ = [
    "Action",
    "BideError",
    "Cause",
    "Diagnosis",
    "History",
    "InputError",
    "Observation",
    "Policy",
    "PolicyError",
    "Verdict",
    "decide",
    "diagnose",
    "hookimpl",
    "observe",
]
