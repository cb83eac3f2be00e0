"""Files that a command writes into the user's folders. One that the user wrote or has edited is never replaced."""

from pathlib import Path

from fineweb_ablate.errors import UserError
from fineweb_ablate.inputs.digests import sha256
from fineweb_ablate.store.files import write_whole


def check_replaceable(file: Path, store: Path) -> Path:
    file = file.expanduser().absolute()
    if file.exists() and not (file.is_file() and _receipt(file, store).exists()):
        raise UserError(f"{file} exists, and is not as a command left it. Move it, or choose another out=.")
    return file


def write_own(file: Path, text: str, store: Path) -> Path:
    file = write_whole(check_replaceable(file, store), text.encode())
    write_whole(_receipt(file, store), b"")
    return file


def _receipt(file: Path, store: Path) -> Path:
    return store / ".written" / sha256(file)
