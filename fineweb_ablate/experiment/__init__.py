"""Typed, frozen definitions: an experiment, its recipes, its source and its scale."""
