"""The plan command: what an experiment still lacks, why, and what it will cost."""
