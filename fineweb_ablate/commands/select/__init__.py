"""The select command: a search for the best set of steps, and its confirmation."""
