"""Safe output: users' text stays text in a terminal, and a file is replaced whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from derivs.errors import InputError


def printable(text: object) -> str:
    """The text with control characters spelled out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def spare(source: Path | IO[Any], *targets: Path | None) -> None:
    """Refuse to write over the file that is being read, by whatever name or link."""
    for target in filter(None, targets):
        with suppress(OSError):  # a new target, or a source that is no file
            read = source.stat() if isinstance(source, Path) else os.fstat(source.fileno())
            if os.path.samestat(read, target.stat()):
                raise InputError(f"{target} is the input, and would be overwritten. Give another name")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path of the same name, which takes the place of `path` if the block succeeds."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(
            f"cannot write {path}: its directory does not exist. Create it, or give another path"
        )
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file. Give the name of a file")
    try:
        beside = TemporaryDirectory(dir=target.parent, prefix=".derivs-")
    except OSError as error:
        raise InputError(
            f"cannot write {path}: no file can be made in its directory ({error.strerror}). Give another path"
        ) from error
    with beside as directory:
        scratch = Path(directory, target.name)
        try:
            yield scratch
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        except OSError as error:
            if str(error.filename) != str(scratch):
                raise
            raise InputError(f"cannot write {path}: {error.strerror}. Give another path") from error
