"""What a user writes in Flyte code: `Bide`, `guarded` and `map_task`."""
