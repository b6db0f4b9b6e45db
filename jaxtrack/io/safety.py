"""Writing that never leaves half a file or lands on an input, and the limits on what is read."""

import glob
import importlib
import logging
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxtrack.errors import InputError
from jaxtrack.io import records

PathLike = str | os.PathLike[str]

MAX_BYTES = 4 << 30
IMAGE_ENDINGS = (".tif", ".tiff", ".png", ".npy")

# What a reader or writer left out or decided. With no logging set up, Python prints it to stderr.
note = logging.getLogger("jaxtrack").warning


def check_size(size: int, what: str) -> None:
    """Refuse what would be held in memory whole and is past the limit."""
    if size > MAX_BYTES:
        raise InputError(f"{what} takes {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES >> 30} GiB")


def optional(module: str, extra: str) -> ModuleType:
    """Import a library that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"this needs the {module} package: pip install 'jaxtrack[{extra}]'") from error


def _find_os_error(error: BaseException | None) -> OSError | None:
    """The `OSError` that caused `error`, since some writers wrap it in an exception of their own."""
    while error is not None and not isinstance(error, OSError):
        error = error.__cause__ or error.__context__
    return error


def _replace_target(scratch: Path, target: Path) -> None:
    backup = scratch.with_name(f"{target.name}.earlier")
    try:
        if target.is_dir():  # A directory cannot be renamed over another.
            target.rename(backup)
        scratch.replace(target)
    finally:
        if backup.exists() and not target.exists():
            backup.rename(target)


def _get_scratch_prefix(target: Path) -> str:
    return f".jaxtrack-{zlib.crc32(os.fsencode(target.name)):08x}-"


def remove_scratch(target: Path) -> None:
    """Remove the temporary directories that killed processes left while writing `target`."""
    for leftover in target.parent.glob(f"{_get_scratch_prefix(target)}*"):
        shutil.rmtree(leftover, ignore_errors=True)


@contextmanager
def _stage_output(target: Path) -> Iterator[Path]:
    """A temporary path beside `target`."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=_get_scratch_prefix(target)) as directory:
        yield Path(directory, target.name)
    remove_scratch(target)


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write a file or directory at. It replaces `path` only if the block succeeds.

    A directory is replaced whole, so the caller must know that it holds nothing else of the user's. Within
    `own_outputs`, `path` is checked against its record and then recorded.

        with atomic("report.html") as scratch:
            scratch.write_text(page)

    Args:
        path: The output. Missing parent directories are created.
    """
    target, owner = Path(path).expanduser().resolve(), records.active_owner.get()
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise InputError(f"{path} is neither a file nor a folder; choose another name for the output")
    token = records.active_owner.set(None)  # A nested call writes a part of this output.
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _stage_output(target) as scratch:
            yield scratch
            if target.exists():
                if target.is_dir() != scratch.is_dir():
                    kind = "folder" if target.is_dir() else "file"
                    raise InputError(f"{path} is an existing {kind}; choose another name for the output")
                shutil.copymode(target, scratch)
            if owner:
                record = owner.format_record(target, scratch)
                with atomic(records.get_record_path(target)) as record_scratch:
                    record_scratch.write_text(record, encoding="utf-8")
            _replace_target(scratch, target)
    except Exception as error:
        cause = _find_os_error(error)
        if cause is None or isinstance(error, InputError):
            raise
        message = f"cannot write {path}: {cause.strerror or cause}"
        raise (OSError(cause.errno, message) if cause.errno else OSError(message)) from error
    finally:
        records.active_owner.reset(token)


def expand_pattern(path: Path) -> list[Path]:
    """The files that a pattern such as `t*.tif` matches, or else `path` alone if it exists."""
    return [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))


def _get_file_identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def protect_all_inputs(outputs: Iterable[PathLike], inputs: Iterable[PathLike | None]) -> None:
    """`protect_inputs` for many outputs, in time linear in the number of paths."""
    existing = [(each, target) for each in outputs if (target := Path(each).expanduser().resolve()).exists()]
    sources: dict[Any, Any] = {}
    containers: dict[Any, Any] = {}
    for given in filter(None, inputs) if existing else ():
        for source in map(Path.resolve, expand_pattern(Path(given).expanduser())):
            sources[_get_file_identity(source)] = given
            containers |= {_get_file_identity(each): given for each in (source, *source.parents)}
    for output, target in existing:
        endangered = containers.get(_get_file_identity(target))
        if endangered is None and target.suffix.lower() in (*IMAGE_ENDINGS, ".txt"):
            endangered = sources.get(_get_file_identity(target.parent))
        if endangered is not None:
            raise InputError(f"writing {output} would overwrite the input {endangered}; choose another name")


def protect_inputs(output: PathLike, *inputs: PathLike | None) -> None:
    """Refuse an output that is an input under any name, holds one, or is an image of an input directory.

    Args:
        output: The path that is about to be written.
        *inputs: The files, directories and patterns that were read. None is ignored.
    """
    protect_all_inputs([output], inputs)
