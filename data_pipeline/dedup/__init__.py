"""Deduplication of more keys than fit in memory, in four steps.

1. `keys.py` and `minhash.py` give each document some 64-bit keys.
2. `matches.sort_keys` sorts each shard's keys on disk.
3. `matches.find_matches` takes one range of keys from all shards, and pairs each repeat with its first occurrence.
4. `clusters.py` joins the paired documents into clusters, or `lines.py` removes the repeated lines.
"""
