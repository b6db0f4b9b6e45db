"""The design of an experiment: its movies, and the replicate and condition of each."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxtrack.lineage.table import MOVIE_KEYS, movies

REPLICATE_KEYS = ["condition", "replicate"]


class Design(NamedTuple):
    """Within the analysis, the columns `movie` and `group` are row numbers in these two tables of labels."""

    movie_labels: pd.DataFrame
    group_labels: pd.DataFrame
    movie_group: Int[np.ndarray, " movies"]
    row_movie: Int[np.ndarray, " rows"]

    def attach_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        """`table` with the labels of its `movie`, or else of its `group`, in place of those indices."""
        key, labels = ("movie", self.movie_labels) if "movie" in table else ("group", self.group_labels)
        rows = labels.iloc[table[key].to_numpy(dtype=int)].reset_index(drop=True)
        labelled = rows.join(table.drop(columns=["movie", "group"], errors="ignore").reset_index(drop=True))
        labelled.attrs = dict(table.attrs)
        return labelled


def index_design(table: pd.DataFrame) -> Design:
    """Number the movies of a table with categorical `MOVIE_KEYS`, and its replicates in the categories' order."""
    row_movie = movies(table)
    labels = table[list(MOVIE_KEYS)].iloc[np.unique(row_movie, return_index=True)[1]]
    groups = labels.groupby(REPLICATE_KEYS, observed=True)
    group_labels = groups.size().index.to_frame(index=False)
    return Design(labels.astype(str), group_labels.astype(str), groups.ngroup().to_numpy(), row_movie)
