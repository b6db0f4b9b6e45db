"""Every quantity of every replicate, for one lineage of the cells: the tracker's, or a sampled one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxtrack.analysis import migration, proliferation
from jaxtrack.analysis.design import Design
from jaxtrack.analysis.estimates import Estimate, estimate_mean
from jaxtrack.analysis.inputs import Inputs
from jaxtrack.analysis.survival import SurvivalCurve
from jaxtrack.lineage.families import Family, get_cell_values, size_column, time_column
from jaxtrack.lineage.numbering import Rows, number_tracks, parent_rows
from jaxtrack.lineage.sampling import PROBABILITY_COLUMNS, sample_parent_rows
from jaxtrack.lineage.signals import describe_cycles, name_mean, time_unit
from jaxtrack.lineage.status import is_real_cell
from jaxtrack.motility.timescale import TimeScale
from jaxtrack.motility.tracks import Tracks


def _renumber_parents(parent: Rows, is_real: np.ndarray) -> Rows:
    """`parent` rows among the real cells alone."""
    return np.append(np.where(is_real, np.cumsum(is_real) - 1, -1), -1)[parent[is_real]]


def extract_cells(table: pd.DataFrame, design: Design, signals: Sequence[str]) -> pd.DataFrame:
    """The real cells with only the columns that are analysed, and integer keys, which are much faster to group.

    `id` is the row number, `movie` the movie's index and `group` the replicate's.
    """
    is_real = is_real_cell(table)
    kept = [
        name for name in (time_column(table), *"xyz", "track", "lineage", "touches_border") if name in table
    ]
    measured = {name: get_cell_values(table, name) for name in (size_column(table), *signals) if name}
    cells = table[kept].assign(movie=design.row_movie, group=design.movie_group[design.row_movie], **measured)
    cells = cells[is_real].reset_index(drop=True)
    cells.attrs = {"units": table.attrs["units"]}
    return cells.assign(id=cells.index, parent=_renumber_parents(parent_rows(table), is_real))


def sample_cells(inputs: Inputs, cells: pd.DataFrame, count: int, seed: int) -> Iterator[pd.DataFrame]:
    """`cells` with each of `count` sampled lineages; nothing if no input has link probabilities.

    A `Result` samples from all of its hypotheses, where a stored table has only each row's two best.
    """
    table, rng = inputs.table, np.random.default_rng(seed)
    if not count or any(name not in table for name in PROBABILITY_COLUMNS):
        return
    is_real = is_real_cell(table)
    by_first_row = {
        first_row: [
            parent_rows(each) for each in result.sample_lineages(count, seed=int(rng.integers(2**31)))
        ]
        for first_row, result in inputs.results.items()
    }
    for index, parent in enumerate(sample_parent_rows(table, count, rng)):
        for first_row, samples in by_first_row.items():
            own = samples[index]
            parent[first_row : first_row + len(own)] = np.where(own >= 0, own + first_row, -1)
        yield number_tracks(cells.assign(parent=_renumber_parents(parent, is_real)))


class Summary(NamedTuple):
    """The estimates by quantity, and the tables that they come from."""

    estimates: dict[str, Estimate]
    migration: migration.Migration
    cycles: pd.DataFrame
    tree: Family
    survival: dict[int, SurvivalCurve]


@dataclass(frozen=True)
class Summarizer:
    """The choices that are made once, from the tracker's lineage, and hold for the sampled ones too."""

    scale: TimeScale
    signals: Sequence[str]
    movie_group: Int[np.ndarray, " movies"]
    intervals: proliferation.Intervals
    has_divisions: bool

    def summarize(self, tracks: Tracks) -> Summary:
        """Estimate every quantity but the class shares, from the `Tracks` of a table of `extract_cells`."""
        cells, group_count = tracks.table, len(self.intervals)
        moves = migration.measure_migration(tracks, self.scale)
        cycles, tree = describe_cycles(cells, self.signals)
        cycles["group"] = self.movie_group[cycles["movie"]]
        curves = proliferation.fit_survival_curves(cycles, self.intervals)
        rates = proliferation.estimate_rates(cycles, self.intervals, time_unit(cells))
        estimates = migration.estimate_migration(moves, group_count)
        if self.has_divisions:
            estimates |= proliferation.estimate_cycles(cycles, tree, curves, self.intervals)
            estimates |= proliferation.estimate_population_growth(tracks, self.movie_group, time_unit(cells))
        else:
            del rates["division_rate"]
        estimates |= rates | {
            name: estimate_mean(cycles, name, group_count) for name in map(name_mean, self.signals)
        }
        return Summary(estimates, moves, cycles, tree, curves)
