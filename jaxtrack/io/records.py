"""The hidden record beside each output of a command: which command wrote it, and from what.

A record holds the digest of the output, so a file that was edited or replaced since is the user's again.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxtrack.errors import InputError

RECORD_SUFFIX = ".jaxtrack"


def compute_digest(path: Path) -> str:
    """The SHA-256 of a file's content, or of the names and contents in a directory, hidden ones apart."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    entries = sorted(
        each
        for each in path.iterdir()
        if not each.name.startswith((".", "__pycache__", "Thumbs.db")) or each.name in (".zattrs", ".zarray")
    )
    return digest_value([(each.name, compute_digest(each)) for each in entries if each.exists()])


def digest_value(value: Any) -> str:
    """The SHA-256 of a JSON value, in which other objects stand for their text."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def get_record_path(output: Path) -> Path:
    return output.with_name(f".{output.name}{RECORD_SUFFIX}")


def read_record(output: Path, command: str) -> dict[str, Any] | None:
    """The record of `output` as it is now. None if it is absent, or is not as `command` wrote it."""
    output = output.expanduser().resolve()
    try:
        entries = json.loads(get_record_path(output).read_text(encoding="utf-8"))
        digest = compute_digest(output)
        return next(
            (each for each in entries if (each["digest"], each["command"]) == (digest, command)), None
        )
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None


def find_recorded_outputs(directory: Path) -> list[Path]:
    """The paths in the tree at `directory` that have a record, whether or not it still describes them."""
    records = sorted(directory.rglob(f".?*{RECORD_SUFFIX}"))
    return [each.with_name(each.name[1:].removesuffix(RECORD_SUFFIX)) for each in records]


@dataclass(frozen=True)
class Owner:
    """The command that is writing, whether it may replace any file, and what to add to its records."""

    command: str
    overwrite: bool
    details: dict[str, Any]

    def check_output(self, output: Path) -> dict[str, Any] | None:
        """The record of `output`. Raises `InputError` if replacing it would lose a file of the user's."""
        record, target = read_record(output, self.command), output.expanduser()
        has_content = target.is_file() or (target.is_dir() and any(target.iterdir()))
        if has_content and record is None and not self.overwrite:
            raise InputError(
                f"{output} exists and was not written by `jaxtrack {self.command}`, or was edited since; "
                "choose another output, or pass --overwrite to replace it"
            )
        return record

    def format_record(self, output: Path, replacement: Path) -> str:
        """The record to store before `replacement` is renamed to `output`.

        It describes both versions, so it is valid whether or not the process lives to rename.
        """
        previous = self.check_output(output)
        entry = {"command": self.command, "digest": compute_digest(replacement), **self.details}
        return json.dumps([entry, previous] if previous else [entry], indent=1)


active_owner: ContextVar[Owner | None] = ContextVar("active_owner", default=None)


@contextmanager
def own_outputs(
    command: str,
    outputs: Iterable[str | os.PathLike[str] | None] = (),
    overwrite: bool = False,
    **details: Any,
) -> Iterator[None]:
    """Within the block, record each file that is written, and replace only files that `command` recorded.

    Args:
        command: The name of the subcommand or script that writes.
        outputs: Paths to check at once, before any long computation. None is ignored.
        overwrite: Whether other files may be replaced too.
        **details: JSON values to store in each record.
    """
    owner = Owner(command, overwrite, details)
    for output in filter(None, outputs):
        owner.check_output(Path(output))
    token = active_owner.set(owner)
    try:
        yield
    finally:
        active_owner.reset(token)
