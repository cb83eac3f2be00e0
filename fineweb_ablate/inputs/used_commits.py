"""Finds the commit of a hub model that a store's work has used, for stores from before such models were pinned.

A tokenizer's manifest has NAME@COMMIT. A run has only the key of that, so commits must be tried against it: those of
the tokenizers, and those that the hub's cache on this machine has seen.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fineweb_ablate.store.entries import MANIFEST, Entry
from fineweb_ablate.store.keys import key_of


def commit_used_in(store: Path, repository: str) -> str | None:
    """The commit that the latest run started from, or else of its tokenizer, or else of the latest tokenizer."""
    # For each commit, the fingerprint of its tokenizer.
    tokenizers: dict[str, str] = {}
    for manifest in _tokenizer_manifests(store):
        name, _, commit = str(manifest["identity"].get("files")).rpartition("@")
        if name == repository:
            tokenizers[commit] = manifest["counts"]["fingerprint"]
    starts = {commit: key_of(f"{repository}@{commit}") for commit in [*tokenizers, *_cached_commits(repository)]}
    if not starts:
        return None

    # A finished run's manifest and an unfinished run's saved states both hold its fingerprints.
    files = [*store.glob(f"train/*/{MANIFEST}"), *store.glob("unfinished/train-*/checkpoints/*/checkpoint.json")]
    runs = [file.read_bytes() for file in _latest_first(files)]
    for fingerprints in (starts, tokenizers):
        for run in runs:
            for commit, fingerprint in fingerprints.items():
                if f'"{fingerprint}"'.encode() in run:
                    return commit
    return next(iter(tokenizers), None)


def _tokenizer_manifests(store: Path) -> list[dict[str, Any]]:
    files = _latest_first(store.glob(f"tokenizer/*/{MANIFEST}"))
    manifests = (Entry(store, "tokenizer", file.parent.name).manifest() for file in files)
    return [manifest for manifest in manifests if manifest]


def _cached_commits(repository: str) -> list[str]:
    from huggingface_hub import constants

    snapshots = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}" / "snapshots"
    return [folder.name for folder in snapshots.glob("*")]


def _latest_first(files: Iterable[Path]) -> list[Path]:
    return sorted(files, key=lambda file: file.stat().st_mtime_ns, reverse=True)
