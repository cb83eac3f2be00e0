"""A language model's replies to the pieces of documents, kept so that none is paid for twice.

They lie beside the entries, because an entry's key changes with every earlier filter, and `gc` leaves them alone:

    replies/rewrite-KEY/question.json    {"format": 1, "model": "M", "prompt": "...", "request": {...}}
    replies/rewrite-KEY/SHARD.jsonl      The replies that were asked for one shard. It gains a line as each one comes
    replies/rewrite-KEY/SHARD.index      Where each of those lines starts. It only saves time, and may be deleted

A line is a `Reply` between its piece's key and a checksum of all that stands before that:

    {"format": 1, "piece": KEY, "text": "...", "is_cut_off": false, ..., "checksum": "9f2c41d07be3a655"}

A log has one writer at a time. Every log is read for every shard, so a reply is found even if its document has moved to
another file. An index is a header (`INDEX_HEADER`) and then an array of `INDEX_ROW`.
"""

import json
import os
import struct
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xxhash

from fineweb_ablate.store.files import check_format, write_whole
from fineweb_ablate.store.keys import KEY_LENGTH, key_of
from fineweb_ablate.store.locks import locked

FORMAT_VERSION = 1
LOGS = "replies/rewrite-*/*.jsonl"
BEFORE_CHECKSUM = b', "checksum": '
# The format, the bytes of the log that the index covers, and a checksum.
INDEX_HEADER = struct.Struct("<QQQ")
INDEX_ROW = np.dtype([("piece", f"S{KEY_LENGTH}"), ("offset", "<u8")])


class Reply(NamedTuple):
    text: str
    is_cut_off: bool
    # Whether the server rejected the request or marked the reply as a refusal.
    is_refusal: bool
    # The limit that it was asked with, if there was one.
    max_tokens: int | None
    # As the server counted them, if it did.
    input_tokens: int | None
    output_tokens: int | None
    url: str
    # The rule's `attempt` when it was asked for.
    attempt: int = 1

    def serves(self, max_tokens: int | None, attempt: int = 1) -> bool:
        """Whether it stands for a request with this limit. One that came to its end does for any limit that it fits."""
        if self.is_refusal and self.attempt < attempt:
            return False
        if max_tokens == self.max_tokens:
            return True
        if self.is_cut_off or self.is_refusal or not self.text.strip():
            return False
        longest = self.output_tokens or self.max_tokens
        return max_tokens is None or (longest is not None and longest <= max_tokens)


class Place(NamedTuple):
    """Where a reply's line starts."""

    log: Path
    offset: int

    def read(self) -> Reply:
        with self.log.open("rb") as lines:
            lines.seek(self.offset)
            found = _parse(lines.readline(), self.log)
        if not found:
            raise OSError(f"{self.log} has changed while it was read. Run the command again.")
        return found[1]


@dataclass(frozen=True)
class Replies:
    """All stored replies of one model to one prompt. The server's address is no part of that, since a server moves."""

    store: Path
    model: str
    prompt: str
    # Without the limit of tokens, which each reply has.
    request: Mapping[str, Any]
    # A refusal from an earlier attempt counts as no reply.
    attempt: int = 1

    @property
    def question(self) -> dict[str, Any]:
        return {"model": self.model, "prompt": self.prompt, "request": dict(self.request)}

    @property
    def folder(self) -> Path:
        # The prefix keeps `gc` and `verify`, of any release, from taking it for an entry.
        return self.store / "replies" / f"rewrite-{key_of(self.question)}"

    def find(self, pieces: Collection[str], max_tokens: int | None, shard: str = "") -> dict[str, Place]:
        """Where the reply to each of these pieces' keys is, if it is stored. The shard's own come first."""
        own_log = self._log_of(shard)
        wanted = np.sort(np.array(list(pieces), INDEX_ROW["piece"]))
        places: dict[str, Place] = {}
        for log in sorted(self.folder.glob("*.jsonl"), key=lambda log: (log != own_log, log)):
            if len(places) == len(wanted):
                break
            for piece, offset, reply in _replies_among(wanted, log):
                if reply.serves(max_tokens, self.attempt):
                    places.setdefault(piece, Place(log, offset))
        return places

    @contextmanager
    def writing(self, shard: str) -> Iterator[Callable[[str, Reply], Place]]:
        """Gives a function that stores the reply to a piece's key, and says where.

        Any other worker on this shard waits until the block ends, and then finds these replies.
        """
        log = self._log_of(shard)
        with locked(self.store / ".scratch" / f"{self.folder.name}-{log.stem}.lock"):
            question_file = self.folder / "question.json"
            if not question_file.exists():
                write_whole(question_file, json.dumps({"format": FORMAT_VERSION, **self.question}, indent=1).encode())
            with log.open("a+b") as file:
                _drop_unfinished_line(file)

                def add(piece: str, reply: Reply) -> Place:
                    offset = file.seek(0, os.SEEK_END)
                    file.write(_as_line(piece, reply))
                    file.flush()
                    return Place(log, offset)

                yield add
                os.fsync(file.fileno())
            _update_index(log)

    def _log_of(self, shard: str) -> Path:
        return self.folder / f"{key_of(shard)}.jsonl"


def damaged_lines(log: Path) -> int:
    """How many of a log's replies are lost to damage. A last line that a kill has cut short is none."""
    with log.open("rb") as lines:
        return sum(line.endswith(b"\n") and not _parse(line, log) for line in lines)


def _as_line(piece: str, reply: Reply) -> bytes:
    start = json.dumps({"format": FORMAT_VERSION, "piece": piece, **reply._asdict()}).encode().removesuffix(b"}")
    return start + _ending_of(start)


def _ending_of(start: bytes) -> bytes:
    return BEFORE_CHECKSUM + f'"{xxhash.xxh3_64_hexdigest(start)}"}}\n'.encode()


def _parse(line: bytes, log: Path) -> tuple[str, Reply] | None:
    """The piece's key and its reply. None for a line that is damaged or not finished."""
    start = line.rpartition(BEFORE_CHECKSUM)[0]
    if line != start + _ending_of(start):
        return None
    row = json.loads(line)
    check_format(log, row["format"], FORMAT_VERSION)
    return row["piece"], Reply(**{name: row[name] for name in Reply._fields})


def _drop_unfinished_line(file: BinaryIO) -> None:
    """A kill or a full disk may have cut the last line short, and the next must not be joined to it."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 1, 0))
    if file.read(1) not in (b"", b"\n"):
        file.seek(0)
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))


def _replies_among(sorted_pieces: np.ndarray, log: Path) -> Iterator[tuple[str, int, Reply]]:
    """The key, the offset and the reply of each sound line that is about one of these pieces, oldest first."""
    rows, _ = _index_rows(log)
    positions = sorted_pieces.searchsorted(rows["piece"]).clip(max=len(sorted_pieces) - 1)
    rows = rows[sorted_pieces[positions] == rows["piece"]]
    with log.open("rb") as lines:
        for piece, offset in rows.tolist():
            lines.seek(offset)
            found = _parse(lines.readline(), log)
            if found and found[0] == piece.decode():
                yield found[0], offset, found[1]


def _index_rows(log: Path) -> tuple[np.ndarray, int]:
    """A row for each sound line, and the bytes up to the last line's end. Only what the index lacks is read."""
    indexed, offset = _read_index(log)
    rows = []
    with log.open("rb") as lines:
        lines.seek(offset)
        for line in lines:
            if not line.endswith(b"\n"):
                break
            if found := _parse(line, log):
                rows.append((found[0], offset))
            offset += len(line)
    return np.concatenate([indexed, np.array(rows, INDEX_ROW)]), offset


def _read_index(log: Path) -> tuple[np.ndarray, int]:
    """The index's rows, and how many bytes of the log they cover. One that is missing or damaged covers none."""
    with suppress(FileNotFoundError, struct.error):
        content = log.with_suffix(".index").read_bytes()
        version, covered, checksum = INDEX_HEADER.unpack_from(content)
        rows = content[INDEX_HEADER.size :]
        if version == FORMAT_VERSION and checksum == _index_checksum(rows, log, covered):
            return np.frombuffer(rows, INDEX_ROW), covered
    return np.empty(0, INDEX_ROW), 0


def _index_checksum(rows: bytes, log: Path, covered: int) -> int:
    """It includes the last covered line's own checksum, so that an index does not pass for an edited log's."""
    ending_length = len(_ending_of(b""))
    with log.open("rb") as lines:
        lines.seek(min(max(covered - ending_length, 0), log.stat().st_size))
        return xxhash.xxh3_64_intdigest(rows + lines.read(ending_length), seed=covered)


def _update_index(log: Path) -> None:
    rows, covered = _index_rows(log)
    if covered != _read_index(log)[1]:
        header = INDEX_HEADER.pack(FORMAT_VERSION, covered, _index_checksum(rows.tobytes(), log, covered))
        write_whole(log.with_suffix(".index"), header + rows.tobytes())
