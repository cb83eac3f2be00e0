"""Damages stored files as disks do: in place, with their size and modification time as they were."""

import json
import os

from fineweb_ablate.store.checksums import OF_FILES, OF_MANIFEST, manifest_checksum
from fineweb_ablate.store.reader import Store


def overwrite(file, offset, content):
    before = file.stat()
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(content[: before.st_size - offset])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def zero(file, size=32_000):
    overwrite(file, 0, bytes(size))


def flip(file, bit=None):
    """By default, the lowest bit of the middle byte."""
    content = file.read_bytes()
    offset, position = divmod(len(content) // 2 * 8 if bit is None else bit, 8)
    overwrite(file, offset, bytes([content[offset] ^ 1 << position]))


def change_a_digit(file, after):
    """Leaves a JSON file valid, with another number behind the first `after`."""
    content = file.read_bytes()
    point = content.index(b".", content.index(after.encode()))
    flip(file, 8 * (point + 1))


def stored_entry(folder, label):
    """The entry that an experiment in that folder has under the task's label."""
    store = Store(folder / "workdir/store")
    records = [json.loads(file.read_bytes()) for file in store.folder.glob("experiments/*.json")]
    (name,) = {name for record in records for name in record["entries"].get(label, ())}
    return store.entry(name)


def strip_checksums(store):
    """Makes every manifest as the first release wrote it."""
    for file in store.glob("*/*/manifest.json"):
        manifest = json.loads(file.read_bytes())
        del manifest[OF_FILES], manifest[OF_MANIFEST]
        file.write_text(json.dumps(manifest, indent=1))


def edit_counts(entry_folder, **counts):
    """Changes a manifest without damaging it, as if its stage had returned these counts."""
    file = entry_folder / "manifest.json"
    manifest = json.loads(file.read_bytes())
    manifest["counts"] |= counts
    manifest[OF_MANIFEST] = manifest_checksum(manifest, entry_folder.name)
    file.write_text(json.dumps(manifest))
