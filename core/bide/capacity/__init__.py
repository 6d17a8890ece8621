"""The arithmetic of quota, the fair queue, pacing and parallelism. It does no I/O."""
