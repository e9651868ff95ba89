"""The pipeline engine: joins, GROUP BY and the rest of ExecutePipeline.

A request passes through three steps:

1. `stages` and `parser` check it and turn it into a few kinds of operators, which hold trees of `expressions`.
2. `planner` reorders the operators, hands what it can to the query layer, and chooses how to join.
3. `plans` runs the operators as a chain of generators.

Two ideas make this fast in Python. Rows travel in `pages`, a column at a time, so the interpreter's overhead is paid
per page. And a correlated sub-query runs once per page of outer rows, not once per row: each of its rows names the
outer row that *owns* it, and sorts, limits and aggregates keep owners apart.
"""
