"""Finished parts of a long movie, stored so that an interrupted run resumes."""

import pickle
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxtrack.batch.caches import get_cache_directory
from jaxtrack.batch.cluster import run_tasks
from jaxtrack.io.records import digest_value
from jaxtrack.io.safety import atomic, note

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Checkpoints:
    """Pickled values by key in `directory`, or nowhere if that is None.

    They are in the user's own cache, never beside the outputs, where others might be able to replace a pickle.
    """

    directory: Path | None = None

    @classmethod
    def open(cls, output: Path, fingerprint: str | None) -> "Checkpoints":
        """The checkpoints towards `output`. Those of any other fingerprint are deleted."""
        root = get_cache_directory() / "checkpoints" / digest_value(output.resolve())
        if fingerprint is None or not (root / fingerprint).exists():
            shutil.rmtree(root, ignore_errors=True)
        return cls(root / fingerprint if fingerprint else None)

    def load(self, key: str) -> Any:
        """The stored value, or None if it is absent or damaged."""
        if self.directory:
            with suppress(Exception):
                return pickle.loads((self.directory / key).read_bytes())
        return None

    def save(self, key: str, value: Any) -> None:
        if self.directory:
            with suppress(OSError), atomic(self.directory / key) as scratch:  # A failure only costs time.
                scratch.write_bytes(pickle.dumps(value))

    def delete(self) -> None:
        if self.directory:
            shutil.rmtree(self.directory.parent, ignore_errors=True)

    def count_workers(self, client: "Client") -> int:
        """The number of workers, once there is one. A resumed run takes the first run's, to have the same chunks."""
        if (worker_count := self.load("worker_count")) is None:
            client.wait_for_workers(1)
            self.save("worker_count", worker_count := len(client.nthreads()))
        return worker_count

    def run_tasks(
        self,
        client: "Client | None",
        function: Callable[..., Any],
        tasks: Sequence[tuple],
        stage: str,
        key: str = "",
    ) -> list[Any]:
        """The value of `function(*task)` for each task, computed only if no earlier run stored it.

        `key` tells apart several calls of one `stage`.
        """
        results = [self.load(f"{stage}-{key}-{index}") for index in range(len(tasks))]
        pending = [index for index, result in enumerate(results) if result is None]
        if len(pending) < len(tasks):
            note(f"Resuming {stage}: {len(tasks) - len(pending)} of {len(tasks)} chunks are finished.")
        for position, result in run_tasks(client, function, [tasks[index] for index in pending]):
            if result.error:
                raise result.error
            results[pending[position]] = result
            self.save(f"{stage}-{key}-{pending[position]}", result)
        for text in dict.fromkeys(text for result in results for text in result.notes):
            note(text)
        return [result.value for result in results]
