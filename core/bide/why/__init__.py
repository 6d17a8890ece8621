"""`bide why`: what each task of a run waits on, or has waited on.

`cluster` reads the namespaces, through `lists`. An adapter says what its engine knows, in the
`terms`. `tasks` joins that with pods, Events and bide's own records, and `servers` says who will
act on a deadline. `report` groups and counts, and `terminal`, `document` and `page` show the
result. Only `cluster`, `lists` and `watch` do I/O or read the clock.
"""
