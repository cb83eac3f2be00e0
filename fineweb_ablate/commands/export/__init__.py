"""The export command: a variant as a data set, with its card."""
