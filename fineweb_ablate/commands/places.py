"""Whether what a command writes would touch what it reads, be they paths, globs or URLs."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

LOCAL = ""


class Place(NamedTuple):
    """A file or a folder under the one name that all of its spellings share. It need not exist."""

    # The kind of remote store, or LOCAL.
    system: str
    path: PurePosixPath

    def is_within(self, other: "Place") -> bool:
        """Whether it is `other`, or lies below it."""
        return self.system == other.system and self.path.is_relative_to(other.path)


def place_of(location: str | Path) -> Place:
    location = str(location).removeprefix("file://")
    protocol, is_url, path = location.partition("://")
    if not is_url:
        return Place(LOCAL, PurePosixPath(os.path.realpath(Path(location).expanduser())))
    # A command with only local paths starts sooner without fsspec.
    from fsspec.registry import known_implementations

    # s3 and s3a are one store, as are gs and gcs.
    system = known_implementations.get(protocol, {}).get("class", protocol)
    return Place(system, PurePosixPath("/", path.lstrip("/")))


def is_glob(location: str) -> bool:
    return glob.has_magic(location) and not Path(location).expanduser().exists()


def places_behind_links(folder: Place) -> Iterator[Place]:
    """Where the links in a local folder lead, at any depth and also behind other links."""
    if folder.system != LOCAL:
        return
    seen = {folder}
    unsearched = [folder]
    while unsearched:
        for parent, folders, files in os.walk(unsearched.pop().path):
            for link in filter(Path.is_symlink, (Path(parent, name) for name in (*folders, *files))):
                target = place_of(link)
                # A link back to an outer folder is a loop, which is not read.
                if target not in seen and not place_of(parent).is_within(target):
                    seen.add(target)
                    unsearched.append(target)
                    yield target


def glob_reaches(pattern: str, place: Place, is_folder: bool) -> bool:
    """Whether the glob could match the file, or something in the folder, now or once that is written."""
    from fsspec.utils import glob_translate

    pattern = pattern.removeprefix("file://")
    if "://" in pattern:
        system, whole = place_of(pattern)
        fixed_start = next(path for path in whole.parents if not glob.has_magic(str(path)))
        is_read_now = Place(system, fixed_start).is_within(place)
        spellings = [place.path] if system == place.system else []
    else:
        whole = PurePosixPath(glob.escape(str(Path.cwd())), Path(pattern).expanduser())
        is_read_now = any(place_of(match).is_within(place) for match in _local_matches(whole))
        spellings = list(_spellings_along(whole, place))
    # For a folder, it is enough that the glob looks into it.
    patterns = [whole, whole.parent] if is_folder else [whole]
    return is_read_now or any(re.match(glob_translate(str(part)), str(path)) for part in patterns for path in spellings)


def _spellings_along(pattern: PurePosixPath, place: Place) -> Iterator[PurePosixPath]:
    """The place's paths as a local glob would come upon them: any folder on the way may be a link."""
    for start in (pattern, *pattern.parents):
        for match in _local_matches(start):
            reached = place_of(match)
            if place.is_within(reached):
                yield PurePosixPath(match) / place.path.relative_to(reached.path)


def _local_matches(pattern: PurePosixPath) -> Iterator[str]:
    return glob.iglob(str(pattern), recursive=True)  # noqa: PTH207
