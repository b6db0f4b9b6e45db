"""The result of a movie that is too long to keep the tracker's state for all of it."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxtrack.energy.term import Energy
from jaxtrack.errors import InputError
from jaxtrack.lineage.numbering import number_tracks
from jaxtrack.lineage.table import movies
from jaxtrack.repair.interpolation import interpolate_gaps
from jaxtrack.repair.tables import add_sources
from jaxtrack.tracking.chunks import Chunk, get_row_order
from jaxtrack.tracking.inspection import FittedMap
from jaxtrack.tracking.joining import Lineages, drop_interpolated, join_parents, join_results
from jaxtrack.tracking.repairing import Progress, TrackRows
from jaxtrack.tracking.result import Result


def _track_chunk(track_rows: TrackRows, cells: pd.DataFrame, pins: pd.DataFrame, report: Progress) -> Result:
    is_inside = pins["id"].isin(cells["id"]) & (pins["parent"].isin(cells["id"]) | (pins["parent"] < 0))
    return track_rows(cells, pins[is_inside], report)


@dataclass(frozen=True, repr=False, kw_only=True)
class ChunkedResult(Result):
    """The result of `track` in chunks of frames. What needs the tracker's state tracks each chunk again.

    Attributes:
        chunks, track_rows: the ranges of frames, and what tracks one.
        repaired_cells: `repaired`, if any chunk needed repair.
        summaries: for each chunk, its `converged`, `z_scale` and `energy`.
    """

    chunks: list[Chunk]
    track_rows: TrackRows
    repaired_cells: pd.DataFrame | None
    summaries: list[tuple[bool, float, Energy]]

    @classmethod
    def from_chunks(
        cls,
        inputs: pd.DataFrame,
        pins: pd.DataFrame,
        chunks: list[Chunk],
        track_rows: TrackRows,
        report: Progress,
    ) -> Self:
        """Track the `chunks` of the prepared `inputs` one after another, under the resolved `pins`."""

        def report_chunk(index: int, share: float) -> None:
            report((index + share) / len(chunks))

        lineages, summaries = [], []
        for index, chunk in enumerate(chunks):
            cells = inputs.iloc[chunk.rows]
            result = _track_chunk(track_rows, cells, pins, partial(report_chunk, index))
            lineages.append(Lineages.from_result(result, cells, needs_repaired="masks" in inputs.attrs))
            summaries.append((result.converged, result.z_scale, result.energy))
            settings = result.settings | {"pins": len(pins)}
            del result
        table, repaired = join_results(inputs, chunks, lineages)
        links = pins[pins["pin"] == "link"].merge(
            table[table["id"].isin(pins["id"])][["id", "parent"]], on="id"
        )
        for cell, parent in links.query("parent_x != parent_y")[["id", "parent_x"]].to_numpy():
            raise InputError(
                f"the pin (link {parent} -> {cell}) spans more frames than this long movie's chunks overlap"
            )
        return cls(
            table,
            settings,
            [],
            pins,
            inputs,
            chunks=chunks,
            track_rows=track_rows,
            repaired_cells=repaired,
            summaries=summaries,
        )

    def _track_again(self, chunks: list[Chunk] | None = None) -> Iterator[tuple[pd.DataFrame, Result]]:
        """The core rows of `table` and the result of each chunk."""
        for chunk in chunks or self.chunks:
            result = _track_chunk(
                self.track_rows, self.inputs.iloc[chunk.rows], self.pins, lambda share: None
            )
            yield self.table.iloc[chunk.rows[chunk.is_core]], result

    @cached_property
    def cell_result(self) -> Result:
        if self.repaired_cells is None:
            return self
        return replace(self, table=drop_interpolated(self.repaired_cells), repaired_cells=None)

    @cached_property
    def repaired(self) -> pd.DataFrame:
        if self.repaired_cells is not None:
            return self.repaired_cells
        cells = add_sources(
            self.table.drop(columns=["status", "part_of", "status_probability"], errors="ignore")
        )
        return interpolate_gaps(cells) if self.settings["repair"] else cells.assign(interpolated=False)

    @property
    def _largest_summary(self) -> tuple[bool, float, Energy]:
        return self.summaries[np.argmax([len(chunk.rows) for chunk in self.chunks])]

    @property
    def converged(self) -> bool:
        return all(converged for converged, _, _ in self.summaries)

    @property
    def z_scale(self) -> float:
        return self._largest_summary[1]

    @property
    def energy(self) -> Energy:
        return self._largest_summary[2]

    def _collect_frames(self, get_values: Callable[[Result], dict[Hashable, Any]]) -> dict[Hashable, Any]:
        """Values by frame from the chunk that decides each frame, with the keys of `maps`."""
        found: dict[Hashable, Any] = {}
        has_movies = movies(self.table).any()
        for core, result in self._track_again():
            labels, frames = tuple(core[self._labels].iloc[0]), set(core[self._clock].unique())
            values = get_values(result).items()
            found |= {(*labels, key) if has_movies else key: value for key, value in values if key in frames}
        return found

    @cached_property
    def maps(self) -> dict[Hashable, FittedMap]:
        return self._collect_frames(lambda result: result.maps)

    @cached_property
    def energies(self) -> pd.DataFrame:
        rows = self._collect_frames(lambda result: result.energies.to_dict("index"))
        return pd.DataFrame(
            rows.values(), pd.Index(list(rows), name=None if movies(self.table).any() else self._clock)
        )

    def _collect_rows(self, name: str, id_column: str) -> pd.DataFrame:
        """The rows of the chunks' table `name` whose `id_column` is a core row."""
        tables = ((core, getattr(result, name)) for core, result in self._track_again())
        return pd.concat(
            [table[table[id_column].isin(core["id"])] for core, table in tables], ignore_index=True
        )

    @cached_property
    def smoothed(self) -> pd.DataFrame:
        return self.table[["id"]].join(self._collect_rows("smoothed", "id").set_index("id"), on="id")

    @cached_property
    def missed(self) -> pd.DataFrame:
        missed = self._collect_rows("missed", "after")
        return missed.assign(track=self.table.set_index("id")["track"][missed["after"]].to_numpy())

    @cached_property
    def candidates(self) -> pd.DataFrame:
        return self._collect_rows("candidates", "id")

    def explain_link(self, id: int) -> pd.DataFrame:
        is_row = self.table["id"].to_numpy() == id
        if chunks := [chunk for chunk in self.chunks if is_row[chunk.rows[chunk.is_core]].any()]:
            return next(self._track_again(chunks))[1].explain_link(id)
        return super().explain_link(id)

    def sample_lineages(self, count: int, seed: int = 0) -> list[pd.DataFrame]:
        by_chunk = [
            [
                table[["id", "parent"]]
                for table in result.sample_lineages(count, seed * len(self.chunks) + index)
            ]
            for index, (_, result) in enumerate(self._track_again())
        ]
        cores = [chunk.is_core for chunk in self.chunks]
        order = get_row_order(self.chunks)
        parents = (
            np.concatenate(join_parents(list(tables), cores))[order] for tables in zip(*by_chunk, strict=True)
        )
        return [number_tracks(self.inputs.assign(parent=parent)) for parent in parents]

    def _solve_pinned(self, pins: pd.DataFrame) -> Self:
        return self.from_chunks(self.inputs, pins, self.chunks, self.track_rows, lambda share: None)
