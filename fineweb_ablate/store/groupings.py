"""Remembers how input files were cut into shards, so that a source which grows keeps the shards that it has.

`store/groupings/READING-FILES.npz` is one grouping. READING is a key of how the files are read, and FILES of which
they are. It holds `format`, which is 1, and three arrays:

    hashes   A hash of each file, group after group
    sizes    How many files each group has
    pieces   Into how many pieces each group is cut. Only a group of one file has several
"""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from fineweb_ablate.errors import UserError
from fineweb_ablate.store.files import check_format, unless_read_only, write_whole

FORMAT_VERSION = 1
GROUPINGS_FOLDER = "groupings"


class Group(NamedTuple):
    # The positions of its files in their source's list, in ascending order.
    members: np.ndarray
    pieces: int = 1


def grouping_file(store: Path, reading_key: str, files_key: str) -> Path:
    return store / GROUPINGS_FOLDER / f"{reading_key}-{files_key}.npz"


def save_grouping(file: Path, groups: Sequence[Group], hashes: np.ndarray) -> None:
    """Saves it, unless these files have a grouping already. `hashes` has a distinct one for each file of the list."""
    if file.exists():
        return
    content = io.BytesIO()
    np.savez(
        content,
        format=FORMAT_VERSION,
        hashes=hashes[np.concatenate([group.members for group in groups])],
        sizes=[len(group.members) for group in groups],
        pieces=[group.pieces for group in groups],
    )
    with unless_read_only():
        write_whole(file, content.getvalue())


def saved_groups(file: Path, hashes: np.ndarray) -> Iterator[list[Group]]:
    """For each grouping that bears on these files, the groups that lie wholly among them.

    The files' own grouping is the only one, if they have one.
    """
    candidates = [file] if file.exists() else sorted(file.parent.glob(f"{file.name.partition('-')[0]}-*.npz"))
    if not candidates:
        return
    order = np.argsort(hashes).astype(np.uint32)
    in_order = hashes[order]
    for candidate in candidates:
        saved_hashes, sizes, pieces = _read(candidate)
        places = in_order.searchsorted(saved_hashes).clip(max=len(hashes) - 1)
        starts = np.cumsum(sizes) - sizes
        is_whole = np.logical_and.reduceat(in_order[places] == saved_hashes, starts)
        yield [
            Group(np.sort(order[places[start : start + size]]), int(count))
            for start, size, count in zip(starts[is_whole], sizes[is_whole], pieces[is_whole], strict=True)
        ]


def _read(file: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    try:
        with file.open("rb") as stream, np.load(stream) as saved:
            check_format(file, saved["format"], FORMAT_VERSION)
            return saved["hashes"], saved["sizes"], saved["pieces"]
    except (BadZipFile, ValueError, KeyError, EOFError, NotImplementedError) as error:
        raise UserError(
            f"{file} is damaged. Restore it, or delete it: some input files may then be read again."
        ) from error
