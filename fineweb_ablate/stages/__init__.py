"""The kinds of work, one to a file: each stage's function, with its name, version and cost in a `Stage` below it.

A function gets its inputs as folders, writes into `out`, and returns its counts. It runs in a worker, so it imports
heavy libraries where it uses them. `graph` makes the tasks that call it, and `registry` finds every stage.
"""
