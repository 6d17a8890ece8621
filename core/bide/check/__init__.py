"""Before a run: what can never start, what will starve, and which steps are unprotected.

Each adapter's `Reader` turns its engine's workflows into a `Plan`. All else is engine-neutral.
"""

from bide.check.report import Finding, Protection, Report, State, StepProtection
from bide.check.run import check

__all__ = ["Finding", "Protection", "Report", "State", "StepProtection", "check"]
