"""Readers that turn one input file into records."""
