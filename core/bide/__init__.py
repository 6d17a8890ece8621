from bide.verdicts.policy import Policy

__all__ = ["Policy"]
