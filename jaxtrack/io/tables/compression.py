"""Tables and XML files compressed with gzip, bzip2, xz or zip."""

import bz2
import gzip
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from jaxtrack.errors import InputError
from jaxtrack.io.safety import check_size

# Past `FREE_BYTES`, a file may expand by at most `MAX_RATIO`. Tables of measurements expand 2 to 20 times.
FREE_BYTES, MAX_RATIO = 32 << 20, 200
_CHUNK_BYTES = 1 << 20
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def _read_start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def _find_opener(path: Path) -> Callable[..., Any] | None:
    start = _read_start(path)
    return next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)


def _list_members(archive: zipfile.ZipFile) -> list[str]:
    """The files of an archive, without the resource forks that macOS adds."""
    return [
        name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")
    ]


def is_compressed(path: Path) -> bool:
    """Whether `path` is a compressed stream, or a zip archive of one file."""
    if not _read_start(path).startswith(b"PK\3\4"):
        return _find_opener(path) is not None
    try:
        with zipfile.ZipFile(path) as archive:
            return len(_list_members(archive)) == 1
    except zipfile.BadZipFile:
        return False


@contextmanager
def decompress(path: Path) -> Iterator[Path]:
    """Yield the path of a temporary, decompressed copy of `path`."""
    with tempfile.TemporaryDirectory(prefix="jaxtrack-") as directory:
        target = Path(directory, "table")
        try:
            with ExitStack() as files:
                raw = files.enter_context(path.open("rb"))
                if opener := _find_opener(path):
                    stream = files.enter_context(opener(raw))
                else:
                    archive = files.enter_context(zipfile.ZipFile(raw))
                    stream = files.enter_context(archive.open(_list_members(archive)[0]))
                output = files.enter_context(target.open("wb"))
                while chunk := stream.read(_CHUNK_BYTES):
                    output.write(chunk)
                    check_size(output.tell(), "the decompressed file")
                    if output.tell() > max(FREE_BYTES, MAX_RATIO * raw.tell()):
                        raise InputError(
                            f"the file expands past the limit of {MAX_RATIO} times its size; decompress it first"
                        )
        except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot decompress the file: {error}") from error
        yield target
