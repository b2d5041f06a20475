"""Write files so that they appear whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from fewscans.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def new_path(path: Path | str) -> Path:
    """A path that the user chose for a new file. An existing file is never replaced."""
    if (path := Path(path).expanduser()).exists():
        raise InputError(f"{path} exists already. Choose another name, or delete it first.")
    return path
