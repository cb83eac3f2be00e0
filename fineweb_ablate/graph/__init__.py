"""From an experiment to tasks."""
