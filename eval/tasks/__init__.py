"""lm-eval task files in the prompt format of the FineWeb paper."""
