"""Keep traced programs on disk. JAX's own cache keeps compiled code, but traces for seconds to find it."""

import hashlib
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array

CHECKSUM_BYTES = 32

_directories: list[Path] = []


@contextmanager
def kept_in(directory: str | os.PathLike[str]) -> Iterator[None]:
    """Keep traces meanwhile. A trace is known by jaxtrack's own source alone, so no other term may run."""
    _directories.append(Path(directory))
    try:
        yield
    finally:
        _directories.pop()


@cache
def _digest_source() -> "hashlib._Hash":
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))))


def _get_file_name(key: object) -> str:
    """A digest of all that a trace depends on."""
    settings = sorted(item for item in jax.config.values.items() if not re.search("cache|process", item[0]))
    facts = (jax.__version__, eqx.__version__, jax.default_backend(), jax.device_count(), settings)
    digest = _digest_source().copy()
    digest.update(re.sub("0x[0-9a-f]+", "", repr((facts, key))).encode())
    return f"trace-{digest.hexdigest()}"


def _read_trace(path: Path) -> bytearray | None:
    """The stored trace, or None if it is absent or does not match the checksum before it."""
    with suppress(OSError):
        content = path.read_bytes()
        checksum, trace = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
        if hashlib.sha256(trace).digest() == checksum:
            return bytearray(trace)
    return None


def _write_trace(path: Path, trace: bytearray) -> None:
    scratch = path.with_name(uuid.uuid4().hex)
    with suppress(OSError):  # A cache that cannot be written only costs time.
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            scratch.write_bytes(hashlib.sha256(trace).digest() + trace)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def register_tuples(*classes: type) -> None:
    """Let a kept trace return these named tuples."""
    for cls in classes:
        jax.export.register_namedtuple_serialization(cls, serialized_name=f"{cls.__module__}.{cls.__name__}")


def call_traced(function: Callable[..., Any], arrays: Sequence[Array], key: object) -> Any:
    """`function(*arrays)`; within `kept_in`, from its stored trace. `key` is all else that the trace depends on."""
    if not _directories:
        return function(*arrays)
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in arrays]
    path = _directories[-1] / _get_file_name((key, shapes))
    trace = _read_trace(path)
    if trace is None:
        trace = jax.export.export(jax.jit(function))(*shapes).serialize()
        _write_trace(path, trace)
    return jax.export.deserialize(trace).call(*arrays)
