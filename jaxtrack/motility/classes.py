"""Classes of migration, from the tracks' average staggered measures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from itertools import combinations

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from jaxtrack.errors import InputError, unknown
from jaxtrack.lineage.table import set_aside
from jaxtrack.motility import dendrogram
from jaxtrack.motility.measures import TIME_SCALE, WINDOWED
from jaxtrack.motility.segments import RATIOS
from jaxtrack.motility.timescale import is_uniform
from jaxtrack.motility.tracks import keys, with_tracks

INITIALS = {name[0].upper(): name for name in (*RATIOS, "prolateness")}
UNCLASSIFIED = -1


@dataclass(frozen=True, repr=False, eq=False)
class Classification:
    """What `classify` found.

    Attributes:
        table: the measures, with the column `cluster`.
        using: the measures that were clustered.
        columns: their columns in `table`: the `window_` ones if the tracks differ in length or interval.
        linkage: the dendrogram, as `scipy.cluster.hierarchy` takes it.
        leaves: the position in `table` of each of the dendrogram's leaves.
    """

    table: pd.DataFrame
    using: tuple[str, ...]
    columns: tuple[str, ...]
    linkage: dendrogram.Linkage
    leaves: Int[np.ndarray, " leaves"]

    @property
    def labels(self) -> Int[np.ndarray, " tracks"]:
        """Each row's cluster, from 1 (straightest) up (most confined); -1 if it is still or too short."""
        return self.table["cluster"].to_numpy()

    @property
    def clusters(self) -> int:
        """How many clusters there are."""
        return int(self.labels.max(initial=0))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each cluster: its tracks, and the mean and standard deviation (`_sd`) of its measures."""
        names = [
            name
            for name in dict.fromkeys([*self.using, *self.columns, "speed", "path_length", "points"])
            if name in self.table
        ]
        groups = self.table[self.labels > 0].groupby("cluster")
        columns = {
            name + end: groups[name].agg(how) for name in names for end, how in (("", "mean"), ("_sd", "std"))
        }
        summary = pd.DataFrame({"tracks": groups.size(), **columns})
        units = self.table.attrs.get("units", {})
        summary.attrs["units"] = {
            name: units[plain] for name in columns if (plain := name.removesuffix("_sd")) in units
        }
        return summary

    @cached_property
    def tests(self) -> pd.DataFrame:
        """For each measure and pair of clusters, the test for a difference and its p-value.

        Welch's t-test if Shapiro-Wilk finds both normal (p > 0.1), otherwise Wilcoxon's rank-sum test.
        The clusters were made from these same values, so a small p is necessary for them to be real,
        and not sufficient.
        """
        from scipy import stats  # slow to import, and most runs need no tests

        rows = []
        for name, column in zip(self.using, self.columns, strict=True):
            values = self.table[column].to_numpy(dtype=float)
            samples = {k: np.sort(values[self.labels == k]) for k in range(1, self.clusters + 1)}
            # Shapiro-Wilk's p-value holds for 3 to 5,000 values.
            normal = {
                k: stats.shapiro(v[:: len(v) // 5000 + 1]).pvalue if len(v) > 2 and v[-1] > v[0] else np.nan
                for k, v in samples.items()
            }
            for a, b in combinations(samples, 2):
                if normal[a] > 0.1 and normal[b] > 0.1:
                    test, found = "Welch", stats.ttest_ind(samples[a], samples[b], equal_var=False)
                else:
                    test, found = "Wilcoxon", stats.mannwhitneyu(samples[a], samples[b])
                rows.append((name, a, b, normal[a], normal[b], test, found.statistic, found.pvalue))
        header = ["measure", "first", "second", "shapiro_first", "shapiro_second", "test", "statistic", "p"]
        return pd.DataFrame(rows, columns=header)

    def label(self, table: pd.DataFrame) -> pd.DataFrame:
        """The real cells' points with each one's `cluster`; -1 for a track that was not classified."""
        table = set_aside(with_tracks(table), ("cluster",))
        names = keys(self.table)
        if "track" not in names or any(name not in table for name in names):
            raise InputError(f"both the measures and the table need the columns that name a track: {names}")
        known = pd.MultiIndex.from_frame(self.table[names])
        if not known.is_unique:
            raise InputError("the measures hold a track twice; tell the movies apart by a column `movie`")
        rows = known.get_indexer(pd.MultiIndex.from_frame(table[names]))
        return table.assign(cluster=np.append(self.labels, [UNCLASSIFIED])[rows])

    def predict(self, measures: pd.DataFrame) -> Int[np.ndarray, " tracks"]:
        """The cluster of the nearest classified track for each row; -1 for a row that `classify` would skip.

        Args:
            measures: other tracks, from `measure` with the same `window` and `window_interval`.
        """
        values = measures[list(self.columns)].to_numpy(dtype=float, na_value=np.nan)
        is_usable, is_classified = _is_ok(measures) & np.isfinite(values).all(axis=1), self.labels > 0
        labels = np.full(len(measures), UNCLASSIFIED)
        if is_classified.any():
            known = self.table[list(self.columns)].to_numpy(dtype=float, na_value=np.nan)[is_classified]
            known, points = np.split(_comparable(np.vstack([known, values[is_usable]])), [len(known)])
            labels[is_usable] = self.labels[is_classified][KDTree(known).query(points)[1]]
        return labels

    def _headline(self) -> str:
        left = self.labels < 0
        text = f"{(~left).sum():,} tracks in {self.clusters} cluster{'s' * (self.clusters != 1)}"
        text += f", by {', '.join(self.using)}"
        if self.columns != self.using and not left.all():
            window, interval = self.table.loc[~left, list(TIME_SCALE)].iloc[0]
            unit = self.summary.attrs["units"].get("window_interval", "")
            text += f" in windows of {window:g} steps of {interval:.3g} {unit}".rstrip()
        if left.any():
            why = self.table.get("status", pd.Series("ok", self.table.index))[left].astype(str)
            counts = why.replace(
                "ok", "without a value" + " at that interval" * (self.columns != self.using)
            ).value_counts()
            text += f"; not classified: {', '.join(f'{count:,} {name}' for name, count in counts.items())}"
        return text

    def _overview(self) -> pd.DataFrame:
        overview = self.summary[["tracks"]].copy()
        for name in self.summary.columns[1::2]:
            unit = self.summary.attrs["units"].get(name)
            pairs = zip(self.summary[name], self.summary[f"{name}_sd"].fillna(0), strict=True)
            if name in (*self.columns, "speed"):
                overview[f"{name} ({unit})" if unit else name] = [f"{a:.3g} ± {b:.2g}" for a, b in pairs]
        return overview.reset_index()

    def __repr__(self) -> str:
        return self._headline() + (f"\n{self._overview().to_string(index=False)}" if self.clusters else "")

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._headline())}</p>{self._overview().to_html(index=False, border=0)}"


def classify(
    measures: pd.DataFrame,
    clusters: int | None = None,
    *,
    using: str | Sequence[str] = RATIOS,
    min_size: int | None = None,
    whole_tracks: bool = False,
) -> Classification:
    """Cluster tracks by centroid linkage, as Mokhtari et al. 2013 do.

    Tracks that differ in length or frame interval are compared on their common time scale, by the `window_`
    columns of `measure`. Otherwise the classes would follow length.

    Args:
        measures: a row for each track, from `measure`. Rows whose `status` is not "ok", or that lack a
            value, get the label -1.
        clusters: how many. By default the dendrogram is split as long as its branches stand apart, so
            a population with a continuum of behaviours is one cluster.
        using: the columns to cluster, by name, or as the paper's initials such as "CA". One that leaves
            the range of the paper's measures, 0 to 1, is scaled to it.
        min_size: a smaller branch is outliers, which join the cluster of their nearest track. The default
            is 2% of the tracks, and at least 3. It gives way if `clusters` cannot be met otherwise.
        whole_tracks: cluster the means over whole tracks, as the paper does, even if their lengths differ.
    """
    using = _columns(measures, using)
    if clusters is not None and (clusters < 1 or clusters != int(clusters)):
        raise InputError(f"the number of clusters must be a whole number from 1, not {clusters}")
    is_ok = _is_ok(measures)
    windowed = {} if whole_tracks else _find_windowed_columns(measures[is_ok])
    columns = tuple(windowed.get(name, name) for name in using)
    if columns != using:
        _check_time_scale(measures[is_ok])
    values = measures[list(columns)].to_numpy(dtype=float, na_value=np.nan)
    rows = np.flatnonzero(is_ok & np.isfinite(values).all(axis=1))
    if clusters is not None and clusters > len(rows):
        raise InputError(
            f"too few tracks for {clusters:,} clusters: {len(rows):,} of {len(measures):,} move "
            "and are long enough"
        )
    labels = np.full(len(measures), UNCLASSIFIED)
    points = _comparable(values[rows])
    leaves, linkage = dendrogram.link(points)
    if len(rows):
        least = max(3, round(0.02 * len(leaves))) if min_size is None else min_size * len(leaves) // len(rows)
        durations = measures["duration"].to_numpy(dtype=float) if windowed else np.ones(len(measures))
        branches = dendrogram.cut(points[leaves], linkage, clusters, least, durations[rows[leaves]])
        found = _everyone(points, [leaves[branch] for branch in branches])
        confinement = windowed.get("confinement", "confinement")
        straightness = measures[confinement].iloc[rows] if confinement in measures else points.mean(axis=1)
        means = pd.Series(np.asarray(straightness, dtype=float)).groupby(found).mean()
        labels[rows] = means.rank(ascending=False, method="first", na_option="bottom").to_numpy(dtype=int)[
            found
        ]
    table = set_aside(measures, ("cluster",)).assign(cluster=labels)
    return Classification(table, using, columns, linkage, rows[leaves])


def _is_ok(measures: pd.DataFrame) -> Bool[np.ndarray, " tracks"]:
    return (
        measures["status"].isin(["ok"]).to_numpy() if "status" in measures else np.ones(len(measures), bool)
    )


def _find_windowed_columns(measures: pd.DataFrame) -> dict[str, str]:
    """The `window_` column of each measure that has one; none if the tracks are alike in length and interval."""
    lengths = ("points", "duration")
    if any(name not in measures for name in (*lengths, *TIME_SCALE)):
        return {}
    if all(is_uniform(measures[name].to_numpy(dtype=float)) for name in lengths):
        return {}
    return {name: f"{WINDOWED}{name}" for name in measures if f"{WINDOWED}{name}" in measures}


def _check_time_scale(measures: pd.DataFrame) -> None:
    for name in TIME_SCALE:
        values = measures[name].to_numpy(dtype=float)
        if not is_uniform(values):
            raise InputError(
                f"the tracks were measured on different time scales ({name} {values.min():g} to "
                f"{values.max():g}), so classes would follow track length; measure the concatenated tables, "
                "or give each `measure` the same window and window_interval"
            )


def _columns(measures: pd.DataFrame, using: str | Sequence[str]) -> tuple[str, ...]:
    if not isinstance(measures, pd.DataFrame):
        raise InputError(f"expected the table that `measure` gives, not {type(measures).__name__}")
    if isinstance(using, str):
        initials = using not in measures and set(using) <= set(INITIALS)
        using = [INITIALS[letter] for letter in using] if initials else [using]
    if len(using) == 0:
        raise InputError("name at least one measure to cluster")
    numeric = measures.select_dtypes("number").columns
    for name in using:
        if name not in numeric:
            if "x" in measures and "confinement" not in measures:
                raise InputError("this is a table of points; classify the result of `measure(table)`")
            raise unknown("measure", name, numeric)
    return tuple(dict.fromkeys(using))


def _comparable(values: Float[np.ndarray, "tracks measures"]) -> dendrogram.Points:
    """Bring the bulk of a column that leaves 0 to 1 into that range, or its unit would be its weight."""
    values = values.copy()
    for column in values.T:
        if ((column < -0.001) | (column > 1.001)).any():
            low, high = np.percentile(column, [1, 99])
            column[:] = (column - low) / (high - low or np.ptp(column) or 1)
    return values


def _everyone(points: dendrogram.Points, branches: list[np.ndarray]) -> Int[np.ndarray, " tracks"]:
    """The branch of each point: its own, or that of the nearest point that has one."""
    found = np.full(len(points), -1)
    for number, members in enumerate(branches):
        found[members] = number
    placed = found >= 0
    found[~placed] = found[placed][KDTree(points[placed]).query(points[~placed])[1]]
    return found
