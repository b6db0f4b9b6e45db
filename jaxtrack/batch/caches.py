"""The command's caches of traced and compiled code. Importing this module does not import JAX."""

import glob
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

_READ_FAILURE = "Error reading persistent compilation cache entry for '([^']*)'"


def get_cache_directory() -> Path:
    """`$XDG_CACHE_HOME/jaxtrack`. As the XDG specification says, an empty or relative value counts as unset."""
    cache_home = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (cache_home if cache_home.is_absolute() else Path.home() / ".cache") / "jaxtrack"


def cache_compilations(directory: str | os.PathLike[str] | None = None) -> None:
    """Keep compiled code on disk for this process and later ones, as the command does.

    Args:
        directory: where to keep it. By default JAX's configured directory, or else `~/.cache/jaxtrack`.
    """
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    directory = directory or jax.config.values["jax_compilation_cache_dir"] or get_cache_directory()
    jax.config.update("jax_compilation_cache_dir", os.fspath(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()


def _get_compilation_directory() -> Path | None:
    """Where JAX stores compiled code, if it does so in a local directory."""
    import jax

    directory = jax.config.values["jax_compilation_cache_dir"]
    is_local = directory and "://" not in directory and jax.config.values["jax_enable_compilation_cache"]
    return Path(directory) if is_local else None


def store_traces() -> AbstractContextManager[None]:
    """Store the solver's traces beside the compiled code. Only for an energy of built-in terms."""
    from jaxtrack import traces

    directory = _get_compilation_directory()
    return traces.kept_in(directory) if directory else nullcontext()


@contextmanager
def rebuild_damaged_cache_entries() -> Iterator[None]:
    """Delete the compiled code that JAX fails to read, so that it stores the recompiled code.

    By itself JAX warns, recompiles and keeps the damaged file, in every run.
    """
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *arguments: Any, **options: Any) -> None:
        failure = re.match(_READ_FAILURE, str(message))
        if failure and (directory := _get_compilation_directory()):
            with suppress(OSError):
                for entry in directory.glob(f"{glob.escape(failure[1])}-*"):
                    entry.unlink(missing_ok=True)
                return
        show_warning(message, *arguments, **options)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _READ_FAILURE)
        warnings.showwarning = handle_warning
        yield
