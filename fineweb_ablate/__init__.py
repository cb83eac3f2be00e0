"""Pretraining-data ablations in one command: crawl in, verdict out."""

from fineweb_ablate.verdicts import decide

__all__ = ["decide"]
