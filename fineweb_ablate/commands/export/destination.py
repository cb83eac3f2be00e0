"""An export's folder, here or behind an fsspec URL. Only the files of an earlier export are ever replaced."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from fineweb_ablate.errors import USER_ERRORS, StageFailed, UserError
from fineweb_ablate.store.keys import key_of

FORMAT_VERSION = 1
# Readers pass over names that start with a dot.
MARKER, PARTIAL = ".fineweb-ablate.json", ".partial"
PART = r"part-\d+\.(parquet|ds|ds\.index|ds\.metadata)"
CARD, SPARE_CARD = "README.md", "README.new.md"


class Destination:
    def __init__(self, system: Any, root: str, out: str) -> None:
        self.system, self.root, self.location = system, root, out if "://" in out else root
        if (names := self._names(root)) and MARKER not in names:
            raise UserError(f"out={out} is neither empty nor an earlier export. Choose another folder.")
        self.earlier = json.loads(self._read(MARKER) or "{}")

    def begin(self) -> None:
        """A marker without `documents` shows an export that did not finish."""
        self._mark(cards=self.earlier.get("cards", []))
        for name in self._names(f"{self.root}/{PARTIAL}"):
            self.system.rm_file(f"{self.root}/{PARTIAL}/{name}")

    def open(self, shard: int, suffix: str) -> BinaryIO:
        return self.system.open(f"{self.root}/{PARTIAL}/part-{shard:05}{suffix}", "wb")

    def finish(self, card: str, **summary: Any) -> str:
        """Returns the card's name, which is another if the user has edited the earlier card."""
        for name in self._names(self.root):
            if re.fullmatch(PART, name):
                self.system.rm_file(f"{self.root}/{name}")
        for name in self._names(partial := f"{self.root}/{PARTIAL}"):
            self.system.mv(f"{partial}/{name}", f"{self.root}/{name}")
        # An object store has no empty folders.
        if self.system.exists(partial):
            self.system.rmdir(partial)
        is_ours = not (old := self._read(CARD)) or key_of(old.hex()) in self.earlier.get("cards", ())
        self.system.pipe_file(f"{self.root}/{(name := CARD if is_ours else SPARE_CARD)}", card.encode())
        self._mark(cards=[key_of(card.encode().hex())], **summary)
        return name

    def _mark(self, **values: Any) -> None:
        self.system.pipe_file(f"{self.root}/{MARKER}", json.dumps({"format": FORMAT_VERSION, **values}).encode())

    def _read(self, name: str) -> bytes:
        return self.system.cat_file(f"{self.root}/{name}") if name in self._names(self.root) else b""

    def _names(self, folder: str) -> list[str]:
        paths = self.system.ls(folder, detail=False) if self.system.exists(folder) else []
        # S3's consoles mark a new folder with an object of the folder's own name.
        return [path.rstrip("/").rpartition("/")[2] for path in paths if path != f"{folder}/"]


@contextmanager
def destination(out: str) -> Iterator[Destination]:
    import fsspec

    if "://" not in (out := out.removeprefix("file://")):
        yield Destination(fsspec.filesystem("file", auto_mkdir=True), str(Path(out).expanduser().absolute()), out)
        return
    if re.search(r"[*?\[]|::|^https?:", out):
        raise UserError("out must be a folder, or the URL of one in a store such as S3, with none of * ? [ ::")
    try:
        system, root = fsspec.core.url_to_fs(out, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot write to {out}: {error}") from error
    try:
        yield Destination(system, root.rstrip("/"), out)
    except USER_ERRORS:
        raise
    except Exception as error:  # Each client has its own error types.
        raise StageFailed(f"Cannot write to {out}: {type(error).__name__}: {error}") from error
