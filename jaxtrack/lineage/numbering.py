"""From links between rows to tracks and families."""

import numpy as np
import pandas as pd
from jaxtyping import Int
from numpy.typing import ArrayLike

from jaxtrack.errors import InputError
from jaxtrack.lineage.table import MOVIE_KEYS, movies, numbers

Rows = Int[np.ndarray, " rows"]


def find_rows(table: pd.DataFrame, ids: pd.Series, context: pd.DataFrame | None = None) -> Rows:
    """The row index in `table` of each of `ids`, or -1. Ids may repeat between movies.

    Args:
        table: The table to search.
        ids: One id for each row of `context`.
        context: The table whose rows give the movie of each id; by default `table`.
    """
    known, requested = pd.Index(table["id"]), pd.Index(ids)
    context = table if context is None else context
    keys = [key for key in MOVIE_KEYS if key in table and key in context]
    if keys and not (known.is_unique and (context is table or context["id"].is_unique)):
        movie = movies(pd.concat([table[keys], context[keys]]))
        known = pd.MultiIndex.from_arrays([movie[: len(table)], known])
        requested = pd.MultiIndex.from_arrays([movie[len(table) :], requested])
    if not known.is_unique:
        raise InputError(
            f"id {table['id'].iloc[known.duplicated().argmax()]} stands in more than one row of a movie; "
            "if the table concatenates several results, give each its own value in a column 'movie'"
        )
    return known.get_indexer(requested)


def parent_rows(table: pd.DataFrame) -> Rows:
    """The position in the table of each row's parent, or -1 where it has none or its movie lacks it."""
    for column in ("id", "parent"):
        if column not in table:
            raise InputError(f"the table has no column {column!r}, so it holds no lineage; track it first")
    return find_rows(table, table["parent"])


def with_parents(table: pd.DataFrame, parent_ids: np.ndarray, is_blank: ArrayLike) -> pd.DataFrame:
    """The table with `parent_ids` as its `parent`, which is blank (not annotated) where `is_blank` is true."""
    parent = pd.Series(parent_ids, table.index)
    return table.assign(
        parent=parent.convert_dtypes().mask(np.asarray(is_blank)) if np.any(is_blank) else parent
    )


def child_counts(parent: Rows) -> Rows:
    """How many rows name each row as their parent."""
    return np.bincount(parent[parent >= 0], minlength=len(parent))


def roots(parent: Rows) -> Rows:
    """Each row's earliest ancestor, by pointer doubling."""
    root = np.where(parent < 0, np.arange(len(parent)), parent)
    for _ in range(len(parent).bit_length() + 1):
        root, before = root[root], root
        if np.array_equal(root, before):
            break
    looped = np.flatnonzero(parent[root] >= 0)
    if looped.size:
        raise InputError(f"the parents of row {looped[0] + 1} form a loop")
    return root


def number_tracks(table: pd.DataFrame) -> pd.DataFrame:
    """Add `track` (an unbranched run) and `lineage` (a family) from `id` and `parent`.

    Both count from 1 in order of their first detection.

    Args:
        table: The tracked cells, a row for each detection.
    """
    parent = parent_rows(table)
    continues = (parent >= 0) & (child_counts(parent)[parent] == 1)
    order = np.lexsort((numbers(table, "frame" if "frame" in table else "t"), movies(table)))

    def numbered(links: Rows) -> Rows:
        number = np.empty_like(links)
        number[order] = np.cumsum(links[order] < 0)
        return number[roots(links)]

    return table.assign(track=numbered(np.where(continues, parent, -1)), lineage=numbered(parent))
