"""What `track` returns."""

import html
import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxtrack.energy.term import Energy
from jaxtrack.errors import InputError
from jaxtrack.lineage.decisions import rank_decisions
from jaxtrack.lineage.numbering import child_counts, number_tracks, parent_rows
from jaxtrack.lineage.status import CELL, FALSE, FRAGMENT, MERGED
from jaxtrack.lineage.table import MOVIE_KEYS, movies, set_aside
from jaxtrack.repair.tables import STATUS_COLUMNS, add_sources
from jaxtrack.tracking.gaps import interpolate_gaps
from jaxtrack.tracking.inspection import FittedMap, compute_energies
from jaxtrack.tracking.outputs import write_lineages
from jaxtrack.tracking.pin_tables import drop_superseded_pins, resolve_pins
from jaxtrack.tracking.pins import get_movie_pins
from jaxtrack.tracking.tracked import Tracked, check_pins_hold


@dataclass(frozen=True, repr=False)
class Result:
    """A lineage, and how it was found.

    Attributes:
        table: every input row, in order, with `id`, `parent`, `track`, `lineage`, `probability`,
            `runner_up` (the next likeliest parent) and `runner_up_probability`. `status` is "cell", "merged",
            "false" or "fragment", which names its cell's row in `part_of`. With repair, `status_probability` too.
        settings: the arguments of `track`.
        movies: the state of each movie of the table, and of the static objects of any.
        pins: the pins in force, by `id` and `parent`.
        inputs: the table before the result's columns were added.
        initial_parents: `parent` before the first `apply_pins`, if there was one.
    """

    table: pd.DataFrame
    settings: dict[str, Any]
    movies: list[Tracked]
    pins: pd.DataFrame
    inputs: pd.DataFrame
    initial_parents: np.ndarray | None = None

    @classmethod
    def from_movies(
        cls,
        inputs: pd.DataFrame,
        settings: dict[str, Any],
        tracked: list[Tracked],
        pins: pd.DataFrame,
    ) -> Self:
        """Write the lineages of the `tracked` movies into the rows of `inputs`, after checking that the pins hold."""
        for each in tracked if len(pins) else ():
            check_pins_hold(each.pins, each.parent, inputs["id"].to_numpy()[each.cell_rows])
        table = write_lineages(
            inputs, [each.lineage for each in tracked], tracked[0].tracker.base_energy.kinds
        )
        table = set_aside(table, STATUS_COLUMNS).assign(status=CELL, part_of=-1)
        return cls(table, settings, tracked, pins, inputs)

    @property
    def cell_result(self) -> "Result":
        """The result whose rows are the real cells that were detected, which are the rows of `movies`."""
        return self

    @cached_property
    def repaired(self) -> pd.DataFrame:
        """A row for each real cell and frame, with features measured on the repaired masks.

        `source_id` is the input row that a cell comes from. It is -1 where the cell was missed and is `interpolated`.
        Without repair, these are the rows of `table`.
        """
        return add_sources(self.table.drop(columns=["status", "part_of"])).assign(interpolated=False)

    @property
    def _cell_movies(self) -> list[Tracked]:
        return [each for each in self.movies if not each.is_static]

    @property
    def energy(self) -> Energy:
        """The calibrated energy; of several movies, the largest one's."""
        return max(self._cell_movies, key=lambda each: len(each.rows)).tracker.energy

    @property
    def converged(self) -> bool:
        """Whether the last pass left the lineage all but unchanged, in every movie."""
        return all(each.converged for each in self.movies)

    @property
    def _labels(self) -> list[str]:
        return [name for name in MOVIE_KEYS if name in self.table]

    @property
    def _clock(self) -> str:
        return "frame" if "frame" in self.table else "t"

    @cached_property
    def maps(self) -> dict[Hashable, FittedMap]:
        """For each frame, the map of points in the table's units to the next frame.

        With several movies, a key is (condition, movie, frame), less the columns that the table lacks.
        """
        found: dict[Hashable, FittedMap] = {}
        for each in self._cell_movies:
            firsts = each.cell_rows[each.tracker.layout.starts[:-2]]
            keys = self.table.iloc[firsts][[*self._labels, self._clock]].itertuples(index=False, name=None)
            found |= {
                key if len(self._cell_movies) > 1 else key[-1]: FittedMap(each.tracker, n)
                for n, key in enumerate(keys)
            }
        return found

    @cached_property
    def energies(self) -> pd.DataFrame:
        """The energy by term (columns) for each pair of frames (rows, keyed as `maps`)."""
        table = pd.concat([compute_energies(each) for each in self._cell_movies], ignore_index=True)
        return table.set_axis(
            pd.Index(list(self.maps), name=self._clock if len(self._cell_movies) == 1 else None)
        )

    @cached_property
    def smoothed(self) -> pd.DataFrame:
        """The track coordinates of every row of `table`. Only `joint` moves them off the detections."""
        points = np.empty((len(self.table), max(each.tracker.layout.dim for each in self.movies)))
        axes = list("xyz"[: points.shape[1]])
        points[:] = self.table[axes].to_numpy(dtype=float)
        for each in self.movies:
            layout = each.tracker.layout
            offset = each.tracks - layout.position
            points[each.rows, : layout.dim] += offset[layout.cells] * layout.scale
        return self.table[["id"]].assign(**dict(zip(axes, points.T, strict=True)))

    @cached_property
    def missed(self) -> pd.DataFrame:
        """An estimate for each frame in which a tracked cell has no detection.

        `before` and `after` are the ids either side of the gap, and `merged_into` is the id of a detection
        that seems to have swallowed the cell, or -1.
        """
        return pd.concat([interpolate_gaps(each, self.table) for each in self.movies], ignore_index=True)

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """Every probable link, as `id`, `parent` and `probability`."""
        parts = []
        for each in self.movies:
            ids, links = self.table["id"].to_numpy()[each.cell_rows], each.links
            parts.append(
                pd.DataFrame(
                    {"id": ids[links.target], "parent": ids[links.source], "probability": links.probability}
                )
            )
        return pd.concat(parts, ignore_index=True)

    @property
    def optimality_gap(self) -> float | None:
        """With `solver=ExactSolver()`, how many nats more softassign's rounded lineage cost than this one."""
        gaps = [each.optimality_gap for each in self.movies if each.optimality_gap is not None]
        return sum(gaps) if gaps else None

    @property
    def z_scale(self) -> float:
        """The factor on z that was estimated for linking, of several movies the largest one's; 1 if none was needed."""
        scale = max(self._cell_movies, key=lambda each: len(each.rows)).tracker.layout.scale
        return float(scale[0] / scale[-1])

    def explain_link(self, id: int) -> pd.DataFrame:
        """The costs behind the parent of one detection, with a row for each candidate `parent` (-1 is none).

        A row describes the likeliest event with that link: its `kind`, the `sister` in a division, a column with each
        term's weighted cost, their `total`, and the link's `probability`, which also depends on the parent's other
        options. Terms on the whole state have no cost of their own for an event, and no column.

        Args:
            id: the detection.
        """
        from jaxtrack.tracking.costs import explain_cell

        ids = self.table["id"].to_numpy()
        for each in self.movies:
            for row in np.flatnonzero(ids[each.rows] == id):
                return explain_cell(each, each.tracker.layout.cells[row], ids[each.cell_rows])
        raise InputError(f"no row has the id {id!r}")

    def rank_decisions(self) -> pd.DataFrame:
        """The review queue: the decisions whose checking is expected to remove the most errors come first."""
        return rank_decisions(self.table, self.candidates, self.pins, self.initial_parents)

    def apply_pins(self, pins: pd.DataFrame) -> Self:
        """A new result under these pins too. Only the cells that they can change are solved again.

        Args:
            pins: as for `track`. They replace any earlier pins that they contradict.
        """
        pins = drop_superseded_pins(
            pd.concat([self.pins, resolve_pins(pins, self.inputs)], ignore_index=True)
        )
        initial = self.table["parent"].to_numpy() if self.initial_parents is None else self.initial_parents
        return replace(self._solve_pinned(pins), initial_parents=initial)

    def _solve_pinned(self, pins: pd.DataFrame) -> Self:
        """The result under the resolved `pins` in place of its own."""
        ids, divisions = self.inputs["id"].to_numpy(), self.settings["divisions"]
        tracked = [
            each.with_pins(
                get_movie_pins(pins, ids[each.rows], each.tracker.layout, divisions and not each.is_static)
            )
            for each in self.movies
        ]
        return self.from_movies(self.inputs, self.settings | {"pins": len(pins)}, tracked, pins)

    def sample_lineages(self, count: int, seed: int = 0) -> list[pd.DataFrame]:
        """Valid lineages drawn from the posterior, so that each link's frequency approaches its probability.

        Args:
            count: how many tables to return. Each has the input's rows with `parent`, `track` and `lineage`.
            seed: the same seed gives the same tables.
        """
        from jaxtrack.tracking.sampling import sample_parents

        ids, rng = np.append(self.table["id"].to_numpy(), -1), np.random.default_rng(seed)
        parents = np.full((count, len(ids)), -1)
        for each in self.movies:
            parents[:, each.cell_rows] = ids[np.append(each.cell_rows, -1)[sample_parents(each, count, rng)]]
        return [number_tracks(self.inputs.assign(parent=parent[:-1])) for parent in parents]

    def doubtful(self, count: int = 20) -> pd.DataFrame:
        """The rows whose parent is most worth checking, least probable first."""
        table = self.table.reset_index(drop=True)
        columns = [*self._labels, "id", self._clock, *(axis for axis in "xyz" if axis in table)]
        columns += ["parent", "probability", "runner_up", "runner_up_probability"]
        return table[table["probability"] < 0.9995].nsmallest(count, "probability")[columns]

    def counts(self) -> dict[str, int]:
        """Real cells, tracks, divisions, orphans (no parent after the first frame) and deaths (no successor)."""
        table = self.cell_result.table
        parent = parent_rows(table)
        children, clock = child_counts(parent), pd.to_numeric(table[self._clock]).reset_index(drop=True)
        span = clock.groupby(movies(table))
        return {
            "cells": len(table),
            "tracks": int(table["track"].nunique()),
            "divisions": int((children == 2).sum()),
            "orphans": int(((parent < 0) & (clock > span.transform("min"))).sum()),
            "deaths": int(((children == 0) & (clock < span.transform("max"))).sum()),
            "links less than 90% sure": int((table["probability"] < 0.9).sum()),
        }

    def summary(self) -> str:
        """The counts in one line."""
        text = ", ".join(f"{count:,} {name}" for name, count in self.counts().items())
        text = re.sub(r"(^| )(1 \w+)s\b", r"\1\2", text)
        statuses = self.table["status"].value_counts()
        if repairs := [
            f"{statuses[name]:,} {name}" for name in (MERGED, FRAGMENT, FALSE) if name in statuses
        ]:
            text += f"; rows repaired: {', '.join(repairs)}"
        if static_count := sum(len(each.rows) for each in self.movies if each.is_static):
            text += f"; {static_count:,} rows of static objects were tracked apart"
        if self.z_scale != 1:
            text += f"; z was scaled by {self.z_scale:.3g} for linking, as estimated from the steps"
        return text if self.converged else f"{text}; the last pass still changed some links"

    def to_napari(self) -> Any:
        """The arguments of napari's `add_tracks`."""
        from jaxtrack.io import to_napari

        return to_napari(self.table)

    def to_networkx(self) -> Any:
        """A directed graph with a node for each row and an edge from each parent."""
        from jaxtrack.io import to_networkx

        return to_networkx(self.table)

    def __repr__(self) -> str:
        return f"Result({self.summary()})"

    def _repr_html_(self) -> str:
        doubtful = self.doubtful(5)
        least = f"<p>Least sure:</p>{doubtful.to_html(index=False)}" if len(doubtful) else ""
        return f"<p><b>{html.escape(self.settings['method'])}</b>: {self.summary()}</p>{least}"
