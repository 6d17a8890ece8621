"""The survival table: real workflows through real faults, without bide and with it."""
