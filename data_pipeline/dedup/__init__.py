"""Deduplication: keys for each document, matched one range of hashes at a time, then clusters or edits."""
