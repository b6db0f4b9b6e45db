"""Every way in which files say who follows whom, turned into `id`, `parent`, `track` and `lineage`."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxtrack.errors import InputError
from jaxtrack.io.safety import note
from jaxtrack.io.tables.dialects import CELLS
from jaxtrack.io.tables.headers import matches, parse
from jaxtrack.lineage.numbering import (
    Rows,
    child_counts,
    find_rows,
    number_tracks,
    parent_rows,
    roots,
    with_parents,
)
from jaxtrack.lineage.table import has_ids, movies, numbers, positions, set_aside, with_ids

_NOBODY = ("-1", "0", "-", "none", "na", "nan", "")
# Columns other than `parent` that hold the id of another row.
_REFERENCES = ("runner_up", "part_of")
# Marks the rows whose `parent` is blank, in formats that store links as edges.
BLANK_PARENT = "jaxtrack_blank_parent"
_WAY_OUT = "; --ignore-tracks (tracks=False) reads the detections alone"


def times(table: pd.DataFrame) -> np.ndarray:
    """What orders the rows in time."""
    name = "frame" if "frame" in table else "t"
    return table[name].to_numpy() if name in table and table[name].dtype == np.int64 else numbers(table, name)


def _find(keys: list[ArrayLike], sought: list[ArrayLike]) -> Rows:
    """The position among the unique `keys` of each of the `sought`, or -1."""
    sides = [[pd.Series(part) for part in side] for side in (keys, sought)]
    for level, pair in enumerate(zip(*sides, strict=True)):
        numeric = all(map(pd.api.types.is_numeric_dtype, pair))
        for side, part in zip(sides, pair, strict=True):
            side[level] = part if numeric else part.astype("string").str.removesuffix(".0").fillna("")
    have, want = (pd.MultiIndex.from_arrays(side) if len(side) > 1 else pd.Index(side[0]) for side in sides)
    if not have.is_unique:
        row = int(have.duplicated().argmax())
        raise InputError(
            f"{sides[0][-1].iloc[row]} names two detections, the second in row {row + 1}{_WAY_OUT}"
        )
    if (
        have.dtype == want.dtype == np.int64
        and have.is_monotonic_increasing
        and have[-1] - have[0] < len(have)
    ):
        place = want.to_numpy() - have[0]  # Consecutive ids need no hash table.
        return np.where((place >= 0) & (place < len(have)), place, -1)
    return have.get_indexer(want)


def _report_absent(names: pd.Series, found: Rows) -> bool:
    absent = names[found < 0].dropna()
    if pd.api.types.is_numeric_dtype(absent):
        absent = absent[absent > 0]
    else:
        absent = absent[~absent.astype(str).str.casefold().isin(_NOBODY)]
    if len(absent):
        note(f"{len(absent)} rows start tracks, as the file lacks their parents, such as {absent.iloc[0]}.")
    return bool(len(absent))


def _groups(names: pd.Series, scope: Rows) -> Rows:
    """A number for each name within its scope; -1 for a blank, or for the -1 of the untracked."""
    codes, values = pd.factorize(names, size_hint=1024)
    for untracked in np.flatnonzero(values.isin([-1, "-1"])):
        codes[codes == untracked] = -1
    return (
        codes
        if not scope.any()
        else np.where(codes < 0, -1, pd.factorize(codes + scope * (len(values) + 1))[0])
    )


def _scope(table: pd.DataFrame) -> Rows:
    """MTrackJ numbers tracks anew in each cluster, and says so with its `PID` for each point."""
    scope = movies(table)
    if "cluster" in table and any(str(name).upper() == "PID" for name in table.columns):
        return pd.factorize(scope * len(table) + pd.factorize(table["cluster"])[0])[0]
    return scope


def _find_mother_rows(
    table: pd.DataFrame, names: pd.Series, mothers: pd.Series, order: Rows, follows: np.ndarray
) -> Rows:
    """The parent of each track's first row: the last earlier row of its mother's track, which may continue.

    `order` sorts the rows by track and time, and `follows` says which of them continue a track.
    """
    is_start = np.append(True, ~follows)
    starts, ends = order[is_start], order[np.append(~follows, True)]
    time, scope, named = times(table), _scope(table), mothers.iloc[starts]
    found = _find([scope[ends], names.iloc[ends]], [scope[starts], named])
    _report_absent(named, found)
    is_founder = (found < 0) | (found == np.arange(len(found)))  # btrack makes a founder its own parent.
    continues = ~is_founder & (time[ends[found]] >= time[starts])
    has_earlier_row = time[starts[found]] < time[starts]
    # 0 means "none" although a track 0 exists, if nothing else does and track 0 cannot be the mother.
    is_zero = named.isin([0, "0"]).to_numpy(dtype=bool)
    is_impossible = continues & ~has_earlier_row if (is_founder & ~is_zero).any() else continues
    if (is_zero & is_impossible).any():
        is_founder |= is_zero
    parent = np.where(is_founder, -1, ends[found])
    # A mother whose last row is in the frame of two daughters contradicts them, and is reported later.
    is_tied = continues & (time[ends[found]] == time[starts])
    is_tied &= np.bincount(found[is_tied], minlength=len(found))[found] > 1
    if (budding := np.flatnonzero(continues & has_earlier_row & ~is_founder & ~is_tied)).size:
        rank = pd.factorize(time, sort=True)[0]
        keys = (np.cumsum(is_start) - 1) * len(table) + rank[order]
        parent[budding] = order[
            np.searchsorted(keys, found[budding] * len(table) + rank[starts[budding]]) - 1
        ]
    return parent


def _along_tracks(table: pd.DataFrame, names: pd.Series, mothers: pd.Series | None) -> Rows:
    """Link each track in order of time, and its first row to its mother's track."""
    group, time = _groups(names, _scope(table)), times(table)
    order = np.lexsort((time, group.astype(np.min_scalar_type(-group.max() - 2))))  # Narrow sorts faster.
    order = order[np.count_nonzero(group < 0) :]
    follows = np.diff(group[order]) == 0
    twice = np.flatnonzero(follows & (np.diff(time[order]) == 0))
    if twice.size:
        first, second = order[twice[0] : twice[0] + 2]
        raise InputError(
            f"track {names.iloc[first]} stands twice at {'frame' if 'frame' in table else 'time'} "
            f"{time[first]:.10g}, in rows {first + 1} and {second + 1}: mend it, name the column of movies, "
            f"or, if it divides, add the table of edges with --links{_WAY_OUT}"
        )
    parent = np.full(len(table), -1)
    parent[order[1:]] = np.where(follows, order[:-1], -1)
    if mothers is not None and order.size:
        parent[order[np.append(True, ~follows)]] = _find_mother_rows(table, names, mothers, order, follows)
    return parent


def _in_earlier_frame(table: pd.DataFrame, names: pd.Series, parents: pd.Series) -> Rows:
    """Parents by labels that start anew in each frame: in `parent_frame`, or else in the frame before."""
    movie, time = movies(table), times(table)
    if "parent_frame" in table:
        before = table["parent_frame"].to_numpy(dtype=float, na_value=np.nan)
    else:
        time = pd.Series(time).groupby(movie).rank(method="dense").to_numpy()
        before = time - 1
    found = _find([movie, time, names], [movie, before, parents])
    _report_absent(parents, found)
    return found


def renumber_ids(table: pd.DataFrame) -> pd.DataFrame:
    """Make `id` the row index, also in the columns that refer to ids. The old ids become `input_id`."""
    references = {
        name: table[name].mask((rows := find_rows(table, table[name])) >= 0, rows)
        for name in _REFERENCES
        if name in table and table[name].dtype.kind in "iu"
    }
    if "other_parents" in table and table["id"].dtype.kind in "iu":
        others = _list_other_parents(table).astype(np.int64)
        rows = pd.Series(find_rows(table, others, table.loc[others.index]), others.index)
        references["other_parents"] = rows.astype(str).groupby(level=0).agg(" ".join)
    return with_ids(set_aside(table.assign(**references), ("id",)))


def _list_other_parents(table: pd.DataFrame) -> pd.Series:
    """An entry for each id in `other_parents`, under the index of its row."""
    return table["other_parents"].dropna().astype(str).str.split().explode().str.removesuffix(".0")


def _find_blank_parents(table: pd.DataFrame) -> np.ndarray:
    """The rows whose parent is not annotated. If blanks are the only mark for "none", first frames have none."""
    is_blank = table["parent"].isna().to_numpy()
    if not is_blank.any() or table["parent"].isin([-1, "-1"]).any():
        return is_blank
    time = pd.Series(times(table))
    return is_blank & (time > time.groupby(movies(table)).transform("min")).to_numpy()


def _by_id(table: pd.DataFrame) -> tuple[pd.DataFrame, Rows] | None:
    """Parents by `id`, if that names one row of a movie."""
    ready, movie = has_ids(table), movies(table)
    scope = [] if ready or not movie.any() else [movie]
    if not ready and not pd.MultiIndex.from_arrays([movie, table["id"]]).is_unique:
        return None
    found = _find([*scope, table["id"]], [*scope, table["parent"]])
    if (is_blank := _find_blank_parents(table)).any():
        table = table.assign(**{BLANK_PARENT: is_blank})
    if _report_absent(table["parent"], found) or not ready:
        table = set_aside(table, ("parent",))
    return table if ready else renumber_ids(table), np.where(found == np.arange(len(found)), -1, found)


def _lists_tracks(table: pd.DataFrame, names: pd.Series, by_time: bool) -> bool:
    """Whether a repeated name is a track, not a label dealt anew in each frame.

    Lists of tracks go by `t`, as btrack's and napari's do, or else give one track after another.
    """
    if pd.Index(names).is_unique:
        return False
    group = _groups(names, movies(table))
    listed = by_time or np.count_nonzero(np.diff(group)) == group.max()
    return (
        listed and group.max() + 1 < len(table) and pd.MultiIndex.from_arrays([group, times(table)]).is_unique
    )


def _by_name(table: pd.DataFrame, by_time: bool) -> tuple[pd.DataFrame, Rows | None]:
    """Parents by tracks or labels, whichever the table has; None if it holds no tracks."""
    if "parent_label" in table and "label" in table:
        return table, _in_earlier_frame(table, table["label"], table["parent_label"])
    mothers = table.get("parent_track", table.get("parent"))
    if "track" in table:
        return table, _along_tracks(table, table["track"], mothers)
    cells = [name for name in table if matches(CELLS, parse(str(name))[0])]
    own = next((table[name] for name in ("id", *cells, "label") if name in table), None)
    if mothers is None:
        if own is None or own.name == "label" or not _lists_tracks(table, own, by_time):
            return table, None
    elif own is None:
        raise InputError(f"there is a column of parents, but no 'id' or 'track' for it to name{_WAY_OUT}")
    # A track's mother never changes, whereas the parent of a label in the frame before does.
    elif "parent_track" not in table and mothers.groupby([movies(table), own]).nunique(False).max() > 1:
        return table, _in_earlier_frame(table, own, mothers)
    return table.assign(track=own), _along_tracks(table, own, mothers)


def _parents(table: pd.DataFrame, by_time: bool) -> tuple[pd.DataFrame, Rows | None]:
    """The table with ids, and the row of each row's parent; None if it holds no tracks."""
    if "id" in table and "parent" in table and (found := _by_id(table)):
        return found
    table, parent = _by_name(table, by_time)
    return table if parent is None else with_ids(set_aside(table, ("parent",))), parent


def _from_edges(table: pd.DataFrame, edges: np.ndarray) -> tuple[pd.DataFrame, Rows]:
    """Parents from pairs of ids in either order. Of several predecessors the nearest is the parent."""
    if "id" not in table:
        raise InputError("the links name spots by id, but the spots have no column 'id'")
    ends = _find([table["id"]], [edges.ravel()])
    if (ends < 0).any():
        raise InputError(f"a link names spot {edges.ravel()[ends.argmin()]}, which is not among the spots")
    time, points, ends = times(table), positions(table), ends.reshape(-1, 2)
    early, late = np.where((time[ends[:, 0]] > time[ends[:, 1]])[:, None], ends[:, ::-1], ends).T
    early, late = np.divmod(pd.unique(early * len(table) + late), len(table))
    order = np.lexsort((np.linalg.norm(points[late] - points[early], axis=1), -time[early], late))
    early, late = early[order], late[order]
    nearest = np.diff(late, prepend=-1) != 0
    parent = np.full(len(table), -1)
    parent[late[nearest]] = early[nearest]
    table = with_ids(table)
    if "parent" in table and not np.array_equal(parent_rows(table), parent):
        table = set_aside(table, ("parent",))
    if not nearest.all():
        others = table["id"].iloc[early[~nearest]].astype(str).groupby(late[~nearest]).agg(" ".join)
        table = table.assign(other_parents=others.reindex(range(len(table))).to_numpy())
        note(f"{len(others)} merges: the nearest predecessor is `parent`, and `other_parents` has the rest.")
    return table, parent


def _own_names(own: pd.Series, movie: Rows, first: Rows, heads: Rows, ours: Rows) -> pd.Series | None:
    """The file's own column, if it groups the tracks as `ours` does. Untracked rows get numbers of their own.

    `first` is the first row of each row's track, and `heads` are those rows, with a number each in `ours`.
    """
    if own.dtype.kind in "iu" and (untracked := (own.isna() | (own == -1)).to_numpy(dtype=bool)).any():
        own = own.mask(untracked, (0 if untracked.all() else own.max()) + np.cumsum(untracked)).astype(
            np.int64
        )
    values = own.to_numpy() if own.dtype.kind in "iu" else pd.factorize(own)[0]
    theirs = _groups(own.iloc[heads], movie[heads])
    if (theirs < 0).any() or not np.array_equal(values[first], values):
        return None
    return own if np.array_equal(pd.factorize(theirs)[0], pd.factorize(ours)[0]) else None


def _with_names(table: pd.DataFrame, parent: Rows, time: np.ndarray) -> pd.DataFrame:
    """Add `track` and `lineage`. Only each track's first row is numbered, which is quicker than all."""
    links = np.where((parent >= 0) & (child_counts(parent)[parent] == 1), parent, -1)
    first, heads, movie = roots(links), np.flatnonzero(links < 0), movies(table)
    mothers = np.where(parent[heads] < 0, -1, first[parent[heads]])
    tracks = number_tracks(
        pd.DataFrame({"id": heads, "parent": mothers, "t": time[heads], "movie": movie[heads]})
    )
    for name in ("track", "lineage"):
        ours = tracks[name].to_numpy()
        own = _own_names(table[name], movie, first, heads, ours) if name in table else None
        if own is None:
            own = np.empty_like(first)
            own[heads] = ours
            own = own[first]
        elif own.equals(table[name]):
            continue
        table = set_aside(table, (name,)).assign(**{name: own})
    return table


def link(table: pd.DataFrame, edges: np.ndarray | None = None, by_time: bool = False) -> pd.DataFrame:
    """Give a table that holds tracks its `id`, `parent`, `track` and `lineage`.

    The file's own ids and track names stay where they follow the table's rules. Otherwise they
    move to `input_<name>`. A row that the file calls untracked is a track of one point.

    Args:
        table: Detections, with the columns that say which follows which.
        edges: Pairs of ids, which are then the only links, even if there are none.
        by_time: Whether the file gave `t` alone, so that `frame` was derived from it.
    """
    if edges is not None and not len(edges) and not {"track", "lineage", "parent"} & set(table.columns):
        return table
    table, parent = (
        _parents(table, by_time or "frame" not in table) if edges is None else _from_edges(table, edges)
    )
    if parent is None:
        return table
    time = times(table)
    late = np.flatnonzero((parent >= 0) & (time[parent] >= time))
    if late.size:
        row = late[0]
        raise InputError(
            f"the parent of row {row + 1} is row {parent[row] + 1}, which is not earlier{_WAY_OUT}"
        )
    ids = table["id"].to_numpy(dtype=np.int64)
    is_blank = (parent < 0) & (table[BLANK_PARENT].isin([1, True]) if BLANK_PARENT in table else False)
    table = with_parents(table, np.where(parent < 0, -1, ids[parent]), is_blank)
    return _with_names(table.drop(columns=BLANK_PARENT, errors="ignore"), parent, time)


def graph_of(table: pd.DataFrame) -> tuple[pd.DataFrame, Rows]:
    """Any table as a lineage for a writer, with the row of each parent. Bare detections have no links."""
    table = link(table.reset_index(drop=True))
    if "parent" not in table:
        return with_ids(table), np.full(len(table), -1)
    return table, parent_rows(table)


def flag_blank_parents(table: pd.DataFrame) -> pd.DataFrame:
    """Add the column that lets `link` restore blank parents from a format that stores only edges."""
    if "parent" not in table or table["parent"].notna().all():
        return table
    return table.assign(**{BLANK_PARENT: table["parent"].isna()})


def edge_rows(table: pd.DataFrame, parent: Rows) -> np.ndarray:
    """The rows at both ends of every link, with the merges of a file that has not been tracked anew."""
    children = np.flatnonzero(parent >= 0)
    edges = np.stack([parent[children], children], axis=1)
    if "other_parents" not in table or "input_parent" in table:
        return edges
    others = _list_other_parents(table)
    merges = np.stack([_find([table["id"]], [others]), others.index], axis=1)
    return np.concatenate([edges, merges[merges[:, 0] >= 0]])


def integer_names(table: pd.DataFrame, name: str, low: int, high: int) -> Rows:
    """`track` or `lineage` for a format that needs integers in a range: the table's own, if they fit."""
    own = table.get(name)
    ours = number_tracks(table if "parent" in table else table.assign(parent=-1))[name].to_numpy()
    if own is None or own.dtype.kind not in "iu" or own.nunique() != ours.max():
        return ours
    return own.to_numpy(dtype=np.int64) if own.between(low, high).all() else ours


def one_movie(table: pd.DataFrame, holder: str) -> None:
    """Refuse to lay several movies over each other."""
    count = movies(table).max() + 1
    if count > 1:
        raise InputError(
            f"{holder} holds one movie and the table has {count}; select one, or write .csv or .geff"
        )
