"""The rewrite behind `bide harden`. The name `bide_argo.harden` belongs to its function."""
