"""The input files that a source names."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_pipeline.sources.compression import DECOMPRESSORS
from data_pipeline.sources.files import list_files
from data_pipeline.sources.listings import list_data_set, list_hub_data_set, sample_files
from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.inputs.digests import file_digests
from fineweb_ablate.inputs.file_lists import (
    CrawlFiles,
    FileList,
    InputFile,
    NamedFiles,
    Snapshot,
    hash_of_identity,
    hashes_of,
)
from fineweb_ablate.inputs.listings import listed_once
from fineweb_ablate.inputs.network import is_offline, require_network
from fineweb_ablate.store.files import write_whole
from fineweb_ablate.store.keys import key_of

# By a listing's hash and the seed. Ordering a whole crawl takes ten seconds, and one command may draw several samples.
_seeded_orders: dict[tuple[int, int], np.ndarray] = {}


class Inputs(NamedTuple):
    format: str
    # In the order of their ranks.
    files: FileList
    # Each file's `hash`.
    hashes: np.ndarray
    # The files' positions, snapshot by snapshot in a crawl. A smaller sample of a snapshot is a start of its batch.
    batches: list[np.ndarray]
    # Known only where we drew the sample ourselves.
    share_sampled: float | None = None
    # What the path names and is not read, and what looks as if it is read twice.
    notes: Sequence[str] = ()


def find_inputs(source: SourceConfig, store: Path) -> Inputs:
    path = str(source.path).removeprefix("file://")
    if source.format == "commoncrawl":
        return _from_common_crawl(path.rstrip("/"), source, store)
    if source.format == "hub":
        return _from_hub(path, source, store)
    if "://" not in path:
        paths, left_out = list_files(path, source.format, store)
        chosen = _sample_below(str(Path(path).expanduser().absolute()), list(map(str, paths)), source)
        files, listed = _local(list(map(Path, chosen)), store), len(paths)
    else:
        by_url, left_out = _remote(path, source.format, store)
        files, listed = [by_url[url] for url in _sample_below(path, list(by_url), source)], len(by_url)
    share_sampled = len(files) / listed if source.sample_size else None
    return _named(source.format, files, share_sampled, notes=[*left_out, *_note_on_copies(files)])


def _named(file_format: str, files: list[InputFile], share_sampled: float | None, notes: Sequence[str] = ()) -> Inputs:
    ranked = NamedFiles(sorted(files, key=lambda file: file.rank))
    return Inputs(file_format, ranked, hashes_of(ranked), [np.arange(len(ranked))], share_sampled, notes)


def _sample_below(pattern: str, locations: list[str], source: SourceConfig) -> list[str]:
    """The source's sample of what a folder or a glob names. It is the same wherever the folder is moved to."""
    if not source.sample_size:
        return locations
    folder = re.sub(r"[^/]*[*?[].*", "", pattern).rstrip("/")
    by_relative_path = {location.removeprefix(f"{folder}/"): location for location in locations}
    chosen = sample_files(list(by_relative_path), source.sample_size, source.sample_seed)
    return [by_relative_path[name] for name in chosen]


def _note_on_copies(files: Sequence[InputFile]) -> list[str]:
    """About files with the same bytes, or the same name but for its compression. They may be meant, so all are read."""
    first_by_trait: dict[str, InputFile] = {}
    copies = []
    for file in files:
        location = str(file.location)
        uncompressed = next((location.removesuffix(end) for end in DECOMPRESSORS if location.endswith(end)), location)
        earlier = [first_by_trait.setdefault(trait, file) for trait in (file.identity, uncompressed)]
        copies += [(original, file) for original in earlier if original is not file][:1]
    if not copies:
        return []
    original, copy = copies[0]
    return [
        f"Input files that look like copies of others are read too, which repeats their documents: {len(copies):,}, "
        f"such as {copy.name} beside {original.name}."
    ]


def _local(paths: list[Path], store: Path) -> list[InputFile]:
    return [
        InputFile(identity=digest, location=path, size=path.stat().st_size)
        for path, digest in zip(paths, file_digests(paths, store), strict=True)
    ]


def _remote(url: str, source_format: str, store: Path) -> tuple[dict[str, InputFile], list[str]]:
    """The files at a URL, each known by its size, date or ETag, and notes. Offline, they are those last seen."""
    last_seen = store / ".listings" / f"{key_of([url, source_format])}.json"
    notes_file = last_seen.with_suffix(".txt")
    if is_offline() and last_seen.exists():
        versions = json.loads(last_seen.read_bytes())
        left_out = notes_file.read_text("utf-8").splitlines() if notes_file.exists() else []
    else:
        require_network(f"the list of files at {url}")
        from data_pipeline.sources.remote import list_remote_files

        versions, left_out = list_remote_files(url, source_format)
        write_whole(notes_file, "\n".join(left_out).encode(errors="replace"))
        write_whole(last_seen, json.dumps(versions).encode())
    files = {}
    for location, version in versions.items():
        size = int(version.get("size") or version.get("content-length") or 0)
        files[location] = InputFile(identity=key_of([location, version]), location=location, size=size or None)
    return files, left_out


def _from_common_crawl(root: str, source: SourceConfig, store: Path) -> Inputs:
    """A seeded sample of each snapshot. Only one snapshot's paths are in memory at a time."""
    lines_by_snapshot, hashes, batches = [], [], []
    listed = taken = 0
    for name in sorted(source.snapshots):
        snapshot = Snapshot(store, root, name, source.kind)
        paths = snapshot.paths()
        drawn: Sequence[int] = range(len(paths))
        if source.sample_size:
            drawn = _seeded_order(paths, source.sample_seed)[: source.sample_size].tolist()
        lines = sorted(drawn, key=paths.__getitem__)
        positions = np.zeros(len(paths), np.uint32)
        positions[lines] = taken + np.arange(len(lines))
        lines_by_snapshot.append((snapshot, np.array(lines, np.uint32)))
        hashes.append(np.fromiter(map(hash_of_identity, map(paths.__getitem__, lines)), np.uint64))
        batches.append(positions[drawn if source.sample_size else lines])
        listed += len(paths)
        taken += len(lines)
    return Inputs(source.kind, CrawlFiles(lines_by_snapshot), np.concatenate(hashes), batches, taken / listed)


def _seeded_order(paths: list[str], seed: int) -> np.ndarray:
    """The lines of a listing in the order in which samples draw them."""
    key = (hash_of_identity("\n".join(paths)), seed)
    if key not in _seeded_orders:
        line_of = {path: line for line, path in enumerate(paths)}
        _seeded_orders[key] = np.array([line_of[path] for path in sample_files(paths, None, seed)], np.uint32)
    return _seeded_orders[key]


def _from_hub(path: str, source: SourceConfig, store: Path) -> Inputs:
    folder = Path(path).expanduser().absolute()
    if folder.is_dir():
        file_format, listed = list_data_set(str(folder), source.name, source.split, None)
        names = [name.removeprefix(f"{folder}/") for name in listed]
        chosen = sample_files(names, source.sample_size, source.sample_seed)
        files = _local([folder / name for name in chosen], store)
    else:
        settings = {"path": path, "name": source.name, "split": source.split, "revision": source.revision}
        file_format, listed, *more = listed_once(store, list_hub_data_set, settings, f"the list of files of {path}")
        # Listings of earlier releases have no sizes.
        sizes = more[0] if more else {}
        chosen = sample_files(listed, source.sample_size, source.sample_seed)
        # A listed URL names its commit.
        files = [InputFile(identity=url, location=url, size=sizes.get(url)) for url in chosen]
    return _named(file_format, files, len(chosen) / len(listed))
