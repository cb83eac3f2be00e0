"""What commands write outside the store. A command replaces only what a command wrote and nobody has edited since.

It tells by a receipt, made when the file was written. A single file's receipt is the empty file
`store/.written/SHA256`:

    check_replaceable(out, store)       # before the slow work
    write_user_file(out, text, store)

A folder keeps its receipts in a marker file, so that they go wherever it is copied, also behind an fsspec URL:

    {"format": 1, "written": {"README.md": [{"size": 812, "sha256": "..."}]}, ...the command's summary}

    with user_folder("s3://lab/clean") as folder:
        folder.begin()
        with folder.open("part-00000.parquet") as part: ...
        folder.write_text("README.md", card)
        folder.finish(documents=2000)

While files are being replaced, the marker has no summary, and a name has two receipts. A text that the user has edited
stays, and the new one is put beside it as NAME.new.SUFFIX. Older markers have no `written`: an export's has the hashes
of its `cards`, and a student's the names of its `files`.
"""

import glob
import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

from fineweb_ablate.errors import StageFailed, UserError
from fineweb_ablate.library_errors import USER_ERRORS
from fineweb_ablate.store.files import check_format, sha256, write_whole
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.locks import locked

FORMAT_VERSION = 1
# Readers of data sets pass over names that start with a dot.
MARKER = ".fineweb-ablate.json"
# By these, an export keeps others out of a folder. They may be there before the marker is.
LOCK = ".fineweb-ablate.lock"
CLAIMS = ".fineweb-ablate.claims"
EXPORT_CARD = "README.md"
EXPORT_MANIFEST = "manifest.json"
# The parts of an export whose marker has no receipts.
OLDER_EXPORT_PART = r"part-\d+\.(parquet|ds|ds\.index|ds\.metadata)"
# A larger remote file is known by its size alone, since hashing it would download it.
MOST_REMOTE_BYTES_HASHED = 2**20

# A file's size and SHA-256, as far as they are known. An empty receipt fits any content.
Receipt = dict[str, Any]


def check_replaceable(file: Path, store: Path) -> Path:
    """Refuses a file that is the user's. Returns its absolute path."""
    file = file.expanduser().absolute()
    if file.exists() and not (file.is_file() and (store / ".written" / sha256(file)).exists()):
        raise _not_replaceable(file)
    return file


def write_user_file(file: Path, text: str, store: Path) -> Path:
    """Writes a file with its receipt, unless a file of the user's is there."""
    file = check_replaceable(file, store)
    content = text.encode()
    # The receipt comes first, so that a kill leaves no file without one.
    write_whole(store / ".written" / hashlib.sha256(content).hexdigest(), b"")
    return write_whole(file, content)


def write_texts(
    folder: Path, texts: Mapping[str, str | bytes], store: Path, marker: str, unreceipted: Iterable[str] = ()
) -> dict[str, Path]:
    """Writes a set of texts, such as a report, in place of the last set with this marker. Returns where each went.

    Names are relative to `folder`, which other sets may share. While there is no marker yet, the files named in `texts`
    or `unreceipted` count as a command's, because earlier releases wrote them without receipts.
    """
    with (
        locked(store / ".scratch" / "user-files.lock"),
        user_folder(str(folder), marker, unreceipted=[*texts, *unreceipted]) as destination,
    ):
        for name, text in texts.items():
            destination.write_text(name, text)
        return {name: folder / placed for name, placed in destination.finish().items()}


class Replacement(NamedTuple):
    """What it takes to put a folder's new files in place of its earlier ones."""

    # For each new file, the name that it gets: its own, or a spare one.
    placed: dict[str, str]
    # The receipts of the new files, by those names.
    receipts: dict[str, list[Receipt]]
    # The earlier files that nobody has edited.
    earlier: list[str]


class Folder:
    """A folder that a command writes into. New files wait in a hidden folder until `finish`.

    `root` is its path on `system`, one of fsspec's, and `location` is how messages name it.
    """

    def __init__(self, system: Any, root: str, location: str, marker: str, unreceipted: Iterable[str] = ()) -> None:
        self.system = system
        self.root = root
        self.location = location
        self.marker = marker
        self.is_local = "://" not in location
        self._staging = ".partial" if marker == MARKER else f"{marker}.partial"
        # Keeps this command's waiting files apart from any other's.
        self._token = secrets.token_hex(8)
        self._staged_files: list[str] = []
        self._staged_texts: list[str] = []
        self._receipts = self._read_receipts(unreceipted)

    def names(self, subfolder: str = "") -> list[str]:
        folder = self._path(subfolder).removesuffix("/")
        try:
            paths = self.system.ls(folder, detail=False)
        except FileNotFoundError:
            return []
        # S3's consoles mark a new folder with an object of the folder's own name.
        return [path.rstrip("/").rpartition("/")[2] for path in paths if path != f"{folder}/"]

    def has_written(self, name: str) -> bool:
        """Whether the last command wrote a file of this name. It may have been edited or deleted since."""
        return name in self._receipts

    def written_subfolders(self) -> list[str]:
        """The folders within this one that the last command wrote files into."""
        return _subfolders(self._receipts)

    def check_empty_or_earlier(self, what: str, allow_additions: bool) -> None:
        """Refuses a folder that is not the command's. With `allow_additions`, the user may have added files to it."""
        names = {name for name in self.names() if not self._is_bookkeeping(name)}
        is_earlier = self.marker in names and (allow_additions or names <= {self.marker, *self._receipts})
        if (names and not is_earlier) or (self.is_local and Path(self.root).is_file()):
            earlier = f"an earlier {what}" if allow_additions else f"just an earlier {what}"
            raise UserError(f"{self.location} is neither empty nor {earlier}. Choose another out=.")

    def check_replaceable(self, names: Iterable[str]) -> None:
        """Refuses if one of these files is the user's."""
        for name in names:
            if not self.is_replaceable(name):
                raise _not_replaceable(f"{self.location.rstrip('/')}/{name}")

    def is_replaceable(self, name: str) -> bool:
        """Whether the file is absent, or as a command left it."""
        if not self._exists(name):
            return True
        # The user may have taken the new text in place of their edit.
        receipts = [*self._receipts.get(name, ()), *self._receipts.get(spare_name(name), ())]
        if not receipts or not self._is_file(name):
            return False
        if {} in receipts:
            return True
        now = self._receipt(name)
        # An empty file, as a power cut leaves, holds nobody's work.
        return not now["size"] or any(_fits(receipt, now) for receipt in receipts)

    def begin(self) -> None:
        """Marks the folder as the command's, and clears what a stopped command has left waiting in it."""
        if not self._exists(self.marker):
            self._write_marker(self._receipts, summary={})
        self.clear_staging()

    def open(self, name: str) -> BinaryIO:
        self._staged_files.append(name)
        return self.system.open(self._path(self._staged(name)), "wb")

    def write_text(self, name: str, text: str | bytes) -> None:
        self._staged_texts.append(name)
        self._write(self._staged(name), text.encode() if isinstance(text, str) else text)

    def finish(self, **summary: Any) -> dict[str, str]:
        """Puts the new files in place of the earlier ones. Returns the name that each has got."""
        replacement = self._plan_replacement()
        self._mark_unfinished(replacement)
        self._replace_files(replacement)
        self._write_marker(replacement.receipts, summary)
        return replacement.placed

    def clear_staging(self) -> None:
        for name in self.names(self._staging):
            self._remove(f"{self._staging}/{name}")
        # An object store has no empty folders.
        if self._exists(self._staging):
            self.system.rmdir(self._path(self._staging))
        for name in filter(self._is_half_written_marker, self.names()):
            self._remove(name)

    def mark_as_written(self, **summary: Any) -> None:
        """Makes receipts for all that is in a folder which the command has filled by other means."""
        self._write_marker({name: [self._receipt(name)] for name in sorted(self.names())}, summary)

    def _plan_replacement(self) -> Replacement:
        """Does all the hashing and refusing, and changes nothing."""
        placed = {name: name for name in self._staged_files}
        placed |= {name: self._name_for_text(name) for name in self._staged_texts}
        earlier = [name for name in self._receipts if self.is_replaceable(name)]
        self.check_replaceable(sorted(set(placed.values()) - set(earlier)))
        self.check_replaceable(filter(self._is_file, _subfolders(placed.values())))
        receipts = {target: [self._receipt(self._staged(name))] for name, target in placed.items()}
        return Replacement(placed=placed, receipts=receipts, earlier=earlier)

    def _name_for_text(self, name: str) -> str:
        return name if self.is_replaceable(name) else spare_name(name)

    def _mark_unfinished(self, replacement: Replacement) -> None:
        """Takes the summary out of the marker. Each name gets both receipts, since a kill may leave either file."""
        names = self._receipts | replacement.receipts
        both = {name: self._receipts.get(name, []) + replacement.receipts.get(name, []) for name in names}
        self._write_marker(both, summary={})

    def _replace_files(self, replacement: Replacement) -> None:
        # Old data goes before new data comes, so that a kill never leaves a mix. A text is replaced in one step.
        texts = {replacement.placed[name] for name in self._staged_texts}
        for name in replacement.earlier:
            if name not in texts and self._exists(name):
                self._remove(name)
        for name, target in replacement.placed.items():
            self._move(self._staged(name), target)
        for subfolder in self.written_subfolders():
            self._remove_if_empty(subfolder)
        self.clear_staging()

    def _remove_if_empty(self, subfolder: str) -> None:
        # An object store has no empty folders, and a link to a folder is the user's.
        path = Path(self._path(subfolder))
        if self.is_local and path.is_dir() and not path.is_symlink() and not self.names(subfolder):
            path.rmdir()

    def _read_receipts(self, unreceipted: Iterable[str]) -> dict[str, list[Receipt]]:
        path = self._path(self.marker)
        if not self.system.isfile(path):
            return {name: [{}] for name in unreceipted}
        try:
            marker = json.loads(self.system.cat_file(path))
            version = marker["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise _not_replaceable(f"{self.location.rstrip('/')}/{self.marker}") from error
        check_format(self.location, version, FORMAT_VERSION)
        if "written" in marker:
            return marker["written"]
        return {name: [{}] for name in self._named_by_older_marker(marker)}

    def _named_by_older_marker(self, marker: Mapping[str, Any]) -> Iterator[str]:
        yield from marker.get("files", ())
        if "cards" not in marker:
            return
        for name in self.names():
            is_card = name in (EXPORT_CARD, spare_name(EXPORT_CARD))
            is_unedited_card = is_card and key_of(self.system.cat_file(self._path(name)).hex()) in marker["cards"]
            if is_unedited_card or re.fullmatch(OLDER_EXPORT_PART, name):
                yield name

    def _write_marker(self, receipts: dict[str, list[Receipt]], summary: Mapping[str, Any]) -> None:
        # An unedited file from before there were receipts gets one now, so that a later edit shows.
        self._receipts = {
            name: [receipt or self._receipt(name) for receipt in listed if receipt or self._is_file(name)]
            for name, listed in receipts.items()
        }
        marker = {"format": FORMAT_VERSION, **summary, "written": self._receipts}
        self._write(self.marker, json.dumps(marker, indent=1).encode())

    def _receipt(self, name: str) -> Receipt:
        size = self.system.size(self._path(name))
        if self.is_local:
            return {"size": size, "sha256": sha256(Path(self._path(name)))}
        if size > MOST_REMOTE_BYTES_HASHED:
            return {"size": size}
        return {"size": size, "sha256": hashlib.sha256(self.system.cat_file(self._path(name))).hexdigest()}

    def _is_bookkeeping(self, name: str) -> bool:
        return name in (LOCK, CLAIMS) or self._is_half_written_marker(name)

    def _is_half_written_marker(self, name: str) -> bool:
        return fnmatchcase(name, f"{glob.escape(self.marker)}.*.partial")

    def _write(self, name: str, content: bytes) -> None:
        if self.is_local and name == self.marker:
            write_whole(Path(self._path(name)), content)
        else:
            self.system.pipe_file(self._path(name), content)

    def _move(self, name: str, target: str) -> None:
        if self.is_local:
            Path(self._path(target)).parent.mkdir(exist_ok=True)
        self.system.mv(self._path(name), self._path(target))

    def _remove(self, name: str) -> None:
        self.system.rm_file(self._path(name))

    def _exists(self, name: str) -> bool:
        return self.system.exists(self._path(name))

    def _is_file(self, name: str) -> bool:
        return self.system.isfile(self._path(name))

    def _staged(self, name: str) -> str:
        return f"{self._staging}/{key_of([self._token, name])}"

    def _path(self, name: str) -> str:
        return f"{self.root}/{name}"


@contextmanager
def user_folder(location: str, marker: str = MARKER, unreceipted: Iterable[str] = ()) -> Iterator[Folder]:
    """Opens a path or an fsspec URL. Within the block, a remote store's errors become messages."""
    with file_system_at(location) as (system, root, full_location):
        yield Folder(system, root, full_location, marker, unreceipted)


@contextmanager
def file_system_at(location: str) -> Iterator[tuple[Any, str, str]]:
    """Gives a folder's fsspec file system, its path there, and its absolute path or URL."""
    import fsspec

    location = location.removeprefix("file://")
    if "://" not in location:
        root = str(Path(location).expanduser().absolute())
        yield fsspec.filesystem("file", auto_mkdir=True), root, root
        return
    if re.search(r"[*?\[]|::|^https?:", location):
        raise UserError("out must be a folder, or the URL of one in a store such as S3, with none of * ? [ ::")
    try:
        # A cached client would go on with the endpoint and the keys of an earlier command in this process.
        system, root = fsspec.core.url_to_fs(location, use_listings_cache=False, skip_instance_cache=True)
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot write to {location}: {error}") from error
    try:
        yield system, root.rstrip("/"), location
    except (*USER_ERRORS, StageFailed):
        raise
    except Exception as error:  # Each client has its own error types.
        raise StageFailed(f"Cannot write to {location}: {type(error).__name__}: {error}") from error


def spare_name(name: str) -> str:
    """Where a new text goes if the user has edited the last: README.new.md for README.md."""
    path = PurePosixPath(name)
    return str(path.with_suffix(f".new{path.suffix}"))


def _subfolders(names: Iterable[str]) -> list[str]:
    return sorted({name.rpartition("/")[0] for name in names} - {""})


def _fits(receipt: Receipt, now: Receipt) -> bool:
    return all(receipt[fact] == now[fact] for fact in receipt.keys() & now.keys())


def _not_replaceable(file: Path | str) -> UserError:
    return UserError(f"{file} exists, and is not as a command left it. Move it, or choose another out=.")
