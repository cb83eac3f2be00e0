"""The inspect command: what rules remove, before any training."""
