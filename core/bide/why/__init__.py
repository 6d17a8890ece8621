"""`bide why`: what each task of a run waits on, or has waited on.

`cluster` reads a namespace. An adapter says what its engine knows, in the `terms`. `tasks` joins
that with pods, Events and bide's own records, `report` groups and counts, and `terminal`,
`document` and `page` show the result. Only `cluster` and `watch` do I/O or read the clock.
"""
