"""Signals along lineages, cell cycles, and how relatives resemble each other."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxtrack.errors import InputError, unknown
from jaxtrack.lineage.families import (
    Family,
    PerTrack,
    family,
    get_cell_values,
    numbered,
    size_column,
    time_column,
)
from jaxtrack.lineage.status import is_at_border, select_real_cells
from jaxtrack.lineage.table import MOVIE_KEYS, movies

Event = Literal["birth", "division"]
Pairs = Int[np.ndarray, "2 pairs"]

EVENTS: tuple[Event, Event] = ("birth", "division")
FATES = DIVIDES, MOVIE_ENDS, LEAVES_FIELD, LOST = ("divides", "movie ends", "leaves field", "lost")
SIGNAL_NAME = re.compile(r"intensity|fluor|[bcgry]fp|cherry|venus|scarlet|dapi|hoechst", re.IGNORECASE)


def find_signal_columns(table: pd.DataFrame) -> list[str]:
    """The columns of intensities, by their names: the background-corrected ones, or else the means."""
    names = [
        name
        for name in table.select_dtypes("number")
        if SIGNAL_NAME.search(str(name)) and table[name].notna().any()
    ]
    for word in ("corrected", "mean"):
        names = [name for name in names if word in name.lower()] or names
    return names


def with_ages(table: pd.DataFrame) -> pd.DataFrame:
    """The real cells with `generation`, which is 0 for founders, and `age`, the time since the first detection.

    The age of a founder is blank, since its birth was not seen.

    Args:
        table: The tracked cells, a row for each detection.
    """
    table = select_real_cells(table)
    tree = family(table)
    aged = table.assign(generation=tree.generation[tree.member], age=get_event_offsets(tree, "birth"))
    aged.attrs["units"] = table.attrs.get("units", {}) | {"age": time_unit(table)}
    return aged


def get_event_offsets(tree: Family, event: Event) -> Float[np.ndarray, " rows"]:
    """Each row's time since its cell's birth or division (negative); NaN if the movie does not show that."""
    if event not in EVENTS:
        raise unknown("event", event, EVENTS)
    birth = np.where(tree.mother >= 0, tree.time[tree.first], np.nan)
    return tree.time - (birth if event == "birth" else tree.division_time)[tree.member]


def align_signal(table: pd.DataFrame, column: str, event: Event = "birth") -> pd.DataFrame:
    """Every cell's trace of a signal, by `time` since its birth or its division.

    Args:
        table: Detections with `id` and `parent`.
        column: The signal.
        event: "birth", the cell's first detection, or "division", its daughters' first detection.

    Returns:
        A row for each detection of a cell whose `event` is in the movie: the track's name, `time` and `column`.
    """
    table = _select_with_values(table, [column])
    aligned = table[[name for name in (*MOVIE_KEYS, "track") if name in table]].assign(
        time=get_event_offsets(family(table), event), **{column: table[column]}
    )
    aligned.attrs["units"] = table.attrs.get("units", {}) | {"time": time_unit(table)}
    return aligned.dropna(subset="time")


def _select_with_values(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """The real cells, numbered, with `get_cell_values` in `columns`. That needs the fragments' rows."""
    return numbered(
        select_real_cells(table.assign(**{name: get_cell_values(table, name) for name in columns}))
    )


def time_unit(table: pd.DataFrame) -> str:
    """The unit of ages and cycle times; empty if `t` does not state one."""
    return "frame" if time_column(table) == "frame" else table.attrs.get("units", {}).get("t", "")


def ancestry(table: pd.DataFrame, track: int) -> pd.DataFrame:
    """The rows from a founder's first detection to the last one of its descendant `track`, in order.

    Args:
        table: The tracked cells, a row for each detection.
    """
    table = _select_with_values(table, [])
    tree = family(table)
    own = np.flatnonzero(table["track"].isin([track]))
    if own.size == 0:
        raise InputError(f"the table has no track {track}")
    rows = [own[tree.time[own].argmax()]]
    while tree.parent[rows[-1]] >= 0:
        rows.append(tree.parent[rows[-1]])
    if not np.isin(own, rows).all():
        raise InputError(f"track {track} is more than one run of detections; pick one movie first")
    return table.iloc[rows[::-1]]


def signal(table: pd.DataFrame, column: str, track: int, *, ancestors: bool = True) -> pd.Series:
    """A column along a track, indexed by time; from the founder on, unless `ancestors` is false.

    Args:
        table: The tracked cells, a row for each detection.
    """
    table = _select_with_values(table, [column])
    rows = ancestry(table, track)
    return (rows if ancestors else rows[rows["track"].isin([track])]).set_index(time_column(table))[column]


def cycles(table: pd.DataFrame, signals: Sequence[str] = ()) -> pd.DataFrame:
    """A row per track, which is one cell from its birth to its division as far as the movie shows them.

    Args:
        table: Detections with `id` and `parent`. False detections and fragments are skipped.
        signals: Columns to average over each cell.

    Returns:
        The columns `track`, `lineage`, `mother` (a track, or -1), `generation`, `start`, `end`, `divides`,
        `fate` ("divides", "movie ends", "leaves field" or "lost"), `touches_border` (if the table has it),
        `observed_time` (until the division, or else the last detection), `cycle_time` (from the cell's first
        detection to its daughters'), `birth_size` and `division_size` (at its first and last detection),
        `added_size`, and `mean_<name>` for each of `signals`. What the movie does not show is blank: a
        founder's birth, and the size of a cell that is merged with another or cut by the image border.
    """
    return describe_cycles(table, signals)[0]


def describe_cycles(table: pd.DataFrame, signals: Sequence[str]) -> tuple[pd.DataFrame, Family]:
    """`cycles`, and the family tree whose tracks are its rows."""
    signals, size_name = [signals] if isinstance(signals, str) else list(signals), size_column(table)
    table = _select_with_values(table, signals + ([size_name] if size_name else []))
    tree, movie, at_border = family(table), movies(table), is_at_border(table)
    born, start, end = tree.mother >= 0, tree.time[tree.first], tree.time[tree.last]
    last_frame = pd.Series(tree.time).groupby(movie).max()
    last_frame -= (
        np.nan_to_num(tree.estimate_intervals(movie, len(last_frame))) / 2
    )  # Time stamps may jitter.
    reaches_end = end >= last_frame.to_numpy()[movie[tree.last]]
    keys = [name for name in (*MOVIE_KEYS, "track", "lineage") if name in table]
    found = table[keys].iloc[tree.first].reset_index(drop=True)
    found = found.assign(
        mother=np.where(born, found["track"].to_numpy()[tree.mother], -1),
        generation=tree.generation,
        start=start,
        end=end,
        divides=tree.divides,
        fate=pd.Index(FATES).take(np.select([tree.divides, reaches_end, at_border[tree.last]], [0, 1, 2], 3)),
    )
    if "touches_border" in table:
        found["touches_border"] = np.bincount(tree.member, at_border) > 0
    found["observed_time"] = np.where(tree.divides, tree.division_time, end) - start
    found["cycle_time"] = found["observed_time"].where(born & tree.divides)
    known = table.attrs.get("units", {})
    units = dict.fromkeys(["start", "end", "observed_time", "cycle_time"], time_unit(table))
    if size_name:
        size = table[size_name].to_numpy()
        found["birth_size"] = np.where(born, size[tree.first], np.nan)
        found["division_size"] = np.where(tree.divides, size[tree.last], np.nan)
        found["added_size"] = found["division_size"] - found["birth_size"]
        units |= dict.fromkeys(["birth_size", "division_size", "added_size"], known.get(size_name, ""))
    for name in signals:
        found[name_mean(name)] = table[name].groupby(tree.member).mean()
        units[name_mean(name)] = known.get(name, "")
    found.attrs = {"units": {name: unit for name, unit in units.items() if unit}}
    return found, tree


def name_mean(signal: str) -> str:
    """The column of `cycles` that holds the mean of `signal`."""
    return f"mean_{signal.removeprefix('mean_')}"


def find_relatives(mother: PerTrack) -> tuple[Pairs, Pairs]:
    """The tracks in mother-daughter pairs, and in sister pairs, each of which is listed in both orders."""
    daughters = pd.DataFrame({"mother": mother, "one": np.arange(len(mother))})[mother >= 0]
    sisters = daughters.merge(daughters.rename(columns={"one": "other"}), on="mother").to_numpy()[:, 1:].T
    return daughters.to_numpy().T, sisters[:, sisters[0] != sisters[1]]


def correlations(table: pd.DataFrame, signals: Sequence[str] = ()) -> pd.DataFrame:
    """Pearson correlations between mother and daughter, and between sisters, with the pairs counted.

    There is a row for cycle time, for size at birth and at division, for added size, and for the mean of each
    of `signals`. Sisters have no order, so each pair enters both ways round (an intraclass correlation).

    Args:
        table: The tracked cells, a row for each detection.
    """
    found, tree = describe_cycles(table, signals)
    mothers, sisters = find_relatives(tree.mother)
    rows = {}
    for name in found.loc[:, "cycle_time":]:
        each = found[name].to_numpy()
        across, both_ways = correlate_pairs(each[sisters])
        rows[name] = (*correlate_pairs(each[mothers]), across, both_ways // 2)
    columns = ["mother_daughter", "mother_daughter_pairs", "sisters", "sister_pairs"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def correlate_pairs(pairs: Float[np.ndarray, "2 pairs"]) -> tuple[float, int]:
    """Pearson's r over the complete pairs, and their number; NaN for fewer than 3, or for constant values."""
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    is_defined = pairs.shape[1] >= 3 and np.ptp(pairs, axis=1).all()
    return float(np.corrcoef(pairs)[0, 1]) if is_defined else np.nan, pairs.shape[1]
