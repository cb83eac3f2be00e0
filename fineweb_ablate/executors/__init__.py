"""Where tasks run. `protocol` says what the workflow asks of an executor, and the others provide it."""
