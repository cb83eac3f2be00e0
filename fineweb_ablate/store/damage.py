"""Checks entries for a reader, and tells the user what is wrong with them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fineweb_ablate.errors import StageFailed
from fineweb_ablate.store.checksums import has_checksums
from fineweb_ablate.store.entries import CHANGED, Entry, Faults, stored_manifests
from fineweb_ablate.store.marks import MARKS_FOLDER, read_mark
from fineweb_ablate.store.tasks import Read
from fineweb_ablate.text import counted

FILES_NAMED = 3


class DamagedEntry(StageFailed):
    """Entries that were to be read are damaged. They are marked, so that work which needs them builds them again."""

    def __init__(self, descriptions: Mapping[str, str]) -> None:
        super().__init__(descriptions)
        # By the entry's name.
        self.descriptions = dict(descriptions)

    def __str__(self) -> str:
        advice = "Restore it from a backup, or give the command that made it again, which rebuilds it."
        return "\n".join([*self.descriptions.values(), advice])


def require_sound(reads: Iterable[Read], afresh: bool = False) -> None:
    """Raises DamagedEntry for all the entries in which something that is to be read is not as it was stored."""
    descriptions = {}
    for read in reads:
        if read.is_optional and not read.entry.is_complete():
            continue
        if faults := read.entry.check(read.parts, afresh):
            descriptions[read.entry.name] = describe_damage(read.entry, faults)
    if descriptions:
        raise DamagedEntry(descriptions)


def known_damage(entry: Entry) -> str | None:
    """What earlier checks have found. Files that are only missing or cut short need no check, and do not count."""
    faults = entry.known_faults()
    return describe_damage(entry, faults) if CHANGED in faults.values() else None


def describe_damage(entry: Entry, faults: Faults) -> str:
    named = [f"{name} {fault}" for name, fault in sorted(faults.items())[:FILES_NAMED]]
    if len(faults) > FILES_NAMED:
        named.append(f"{counted(len(faults) - FILES_NAMED, 'more file is', 'more files are')} missing or damaged")
    description = f"{entry.path} is damaged: {'; '.join(named)}."
    if runs := suspect_runs(entry):
        description += f" {describe_suspects(runs)}"
    return description


def describe_suspects(runs: Iterable[str]) -> str:
    return (
        f"These runs were trained on its tokens unchecked, and nobody knows when the damage came: {', '.join(runs)}. "
        "To train one again, delete it and the entries in eval/ whose manifests name it."
    )


def marked_entries(store: Path) -> list[Entry]:
    """The entries in which damage has ever been found. Some may have been rebuilt since."""
    names = (file.stem.rpartition("-") for file in sorted((store / MARKS_FOLDER).glob("*-*.json")))
    return [Entry(store, stage, key) for stage, _, key in names]


def suspect_runs(stream: Entry) -> list[str]:
    """If this is a first-release stream that was found damaged: that release's runs on it, and on mixes of it."""
    if stream.stage not in ("stream", "mix") or read_mark(stream.mark_file).get("had_checksums", True):
        return []
    mixes = [mix for mix in _first_release(stream.store, "mix").values() if stream.name in mix["inputs"]["streams"]]
    fingerprints = {manifest["counts"].get("fingerprint") for manifest in [stream.manifest(), *mixes] if manifest}
    runs = _first_release(stream.store, "train")
    return [name for name, run in runs.items() if run["identity"]["stream"] in fingerprints]


def _first_release(store: Path, stage: str) -> dict[str, dict[str, Any]]:
    """The manifests of the stage's entries that have no checksums, by the entry's name."""
    return {name: manifest for name, manifest in stored_manifests(store, stage).items() if not has_checksums(manifest)}
