"""Before a run: what can never start, and what will starve.

Each adapter's `Reader` turns its engine's workflows into a `Plan`. All else is engine-neutral.
"""

from bide.check._run import check
from bide.check.report import Finding, Report

__all__ = ["Finding", "Report", "check"]
