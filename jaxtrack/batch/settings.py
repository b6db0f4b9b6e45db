"""All that a result depends on besides its movie, in a form that can be sent to a worker and hashed."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxtrack.batch.caches import store_traces
from jaxtrack.errors import InputError
from jaxtrack.io.images.detection import TRACK_FILE_NAMES, is_image_source, split_member
from jaxtrack.io.reading import read, read_plain
from jaxtrack.io.records import compute_digest, digest_value
from jaxtrack.io.safety import expand_pattern
from jaxtrack.io.tables import companions

if TYPE_CHECKING:
    from jaxtrack.batch.plugins import LoadedEnergy
    from jaxtrack.tracking import Result


@cache
def digest_code() -> str:
    """A digest of jaxtrack's files, which change between commits of one version too, and of JAX's version."""
    return digest_value([compute_digest(Path(__file__).parents[1]), version("jax")])


def _digest_input(path: Path) -> list[tuple[str, str]]:
    """Digests of the files that `read` opens for `path`, with their names, which may number the frames."""
    path = path.parent if path.name in TRACK_FILE_NAMES else split_member(path)[0]
    files = expand_pattern(path)
    if path.is_file() and not is_image_source(path):
        files += [*companions.beside(path, True), *filter(None, [companions.find_image_table(path)])]
    return [(each.name, compute_digest(each)) for each in files]


@dataclass(frozen=True)
class Settings:
    """The options of `jaxtrack track`.

    Attributes:
        read_options: Keywords for `jaxtrack.read`, other than `images`.
        track_options: Keywords for `jaxtrack.track`, other than `energy` and `pins`.
        digest: Set by `with_digest`: of these options, the files that they name, and the code.
    """

    read_options: dict[str, Any]
    track_options: dict[str, Any]
    model: Path | None = None
    plugins: tuple[str, ...] = ()
    pins: Path | None = None
    figure_format: str | None = None
    overwrite: bool = False
    working_directory: Path = field(default_factory=Path.cwd)
    digest: str = ""

    def _load_energy(self) -> "LoadedEnergy":
        from jaxtrack.batch.plugins import load_energy

        return load_energy(self.model, self.plugins, self.working_directory)

    def _compute_digest(self, energy: "LoadedEnergy") -> str:
        pins = self.pins and _digest_input(self.pins)
        return digest_value(
            [digest_code(), energy.digest, pins, self.read_options, self.track_options, self.figure_format]
        )

    def with_digest(self) -> "Settings":
        """These settings with `digest`. Raises `InputError` if the model or a plugin cannot be loaded."""
        return replace(self, digest=self._compute_digest(self._load_energy()))

    def compute_fingerprint(self, source: Path, images: list[Path]) -> str | None:
        """A digest of all that the result of this movie depends on. None if its files cannot be read."""
        try:
            return digest_value(
                [self.digest, [(each.name, _digest_input(each)) for each in (source, *images)]]
            )
        except OSError:
            return None

    def read_cells(self, source: Path, images: list[Path]) -> pd.DataFrame:
        return read(source, **self.read_options, images=images or None)

    def track_cells(self, cells: pd.DataFrame, progress: bool = False) -> "Result":
        from jaxtrack.tracking import track

        loaded = self._load_energy()
        if self._compute_digest(loaded) != self.digest:
            raise InputError(
                "jaxtrack, JAX, the model or a plugin is not the version that the command started with; "
                "run it again, and restart any Dask workers"
            )
        pins = read_plain(self.pins) if self.pins else None
        # A trace is identified by jaxtrack's own source, and a plugin may depend on any other file.
        with nullcontext() if loaded.has_plugins else store_traces():
            return track(cells, energy=loaded.energy, pins=pins, progress=progress, **self.track_options)
