"""What people paste into `bide explain`, turned into the objects that the judge reads.

`reading` walks a text, and gives each stretch to the format that knows it: `structured`,
`describe`, `events`, `table`, or an adapter's. `replay` works out a pod's status from its Events,
and `joining` leaves one sighting of each pod. Nothing here names a cause: the judge does.
"""
