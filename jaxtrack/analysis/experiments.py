"""From the tracked movies of several conditions and replicates to estimates and comparisons."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from jaxtrack import motility
from jaxtrack.analysis.comparisons import choose_reference, compare_conditions
from jaxtrack.analysis.design import REPLICATE_KEYS, index_design
from jaxtrack.analysis.estimates import tabulate_estimates, tabulate_observations
from jaxtrack.analysis.inputs import read_inputs
from jaxtrack.analysis.migration import estimate_class_shares
from jaxtrack.analysis.proliferation import average_traces
from jaxtrack.analysis.summaries import Summarizer, extract_cells, sample_cells
from jaxtrack.analysis.survival import tabulate_survival
from jaxtrack.errors import InputError
from jaxtrack.io.safety import PathLike
from jaxtrack.lineage.families import family
from jaxtrack.lineage.quality import flag_outliers, measure_quality
from jaxtrack.lineage.signals import find_signal_columns, time_unit
from jaxtrack.lineage.status import is_real_cell
from jaxtrack.lineage.table import MOVIE_KEYS
from jaxtrack.motility.segments import RATIOS
from jaxtrack.motility.timescale import TimeScale, fit_time_scale
from jaxtrack.motility.tracks import Tracks

MAX_LINEAGE_SAMPLES = 1000
HEADLINE_QUANTITIES = ("speed", "persistence", "cycle_time", "birth_size")


@dataclass(frozen=True, repr=False, eq=False)
class Experiment:
    """What `experiment` found. Every table has the columns `condition` and `replicate`, except `comparisons`.

    Attributes:
        table: The detections of all movies, in common units.
        classes: The classes of migration, fitted on all conditions together.
        cycles: A row for each cell, as from `lineage.cycles`.
        summary: A row for each replicate and `quantity`: `value`, `count`, `unit`, and how the value moves over
            sampled lineages: `tracking_rms` about it, and the 5th and 95th percentiles `tracking_low` and
            `tracking_high`.
        comparisons: A row for each quantity and condition, as from `compare_conditions`.
        observations: The `value` of each cell, for every `quantity` that cells have.
        survival: Each replicate's Kaplan-Meier curve: the fraction `undivided` by `age`.
        traces: Each replicate's mean `value` of a `signal` by `time` since an `event`, birth or division.
        msd: Each replicate's mean squared displacement by `lag`.
        quality: A row for each movie, as from `lineage.measure_quality`, with `outlier` and `reason`.
        conditions: Their names, with the reference first.
        scale: The time scale on which migration is compared.
        settings: The options that affect the results.
    """

    table: pd.DataFrame
    classes: motility.Classification
    cycles: pd.DataFrame
    summary: pd.DataFrame
    comparisons: pd.DataFrame
    observations: pd.DataFrame
    survival: pd.DataFrame
    traces: pd.DataFrame
    msd: pd.DataFrame
    quality: pd.DataFrame
    conditions: list[str]
    scale: TimeScale
    settings: dict[str, Any]

    @property
    def measures(self) -> pd.DataFrame:
        """A row for each track, as from `measure`, with its `cluster`."""
        return self.classes.table

    @property
    def overview(self) -> pd.DataFrame:
        """A row for each quantity and condition: the `mean` of its `replicates`, and two spreads beside it.

        `between_replicates` is their standard deviation, and `from_tracking` pools their `tracking_rms`.
        """
        summary = self.summary.assign(variance=self.summary["tracking_rms"] ** 2)
        overview = summary.groupby(["quantity", "unit", "condition"], sort=False).agg(
            replicates=("value", "count"),
            mean=("value", "mean"),
            between_replicates=("value", "std"),
            from_tracking=("variance", "mean"),
        )
        return overview.assign(from_tracking=np.sqrt(overview["from_tracking"])).reset_index()

    def describe_design(self) -> str:
        """The numbers of movies, replicates and conditions, in one line."""
        counts = {
            "movie": len(self.quality),
            "replicate": len(self.summary[REPLICATE_KEYS].drop_duplicates()),
            "condition": len(self.conditions),
        }
        return ", ".join(f"{count:,} {name}{'s' * (count != 1)}" for name, count in counts.items())

    def _get_headline_table(self) -> pd.DataFrame:
        overview = self.overview
        return overview[overview["quantity"].isin(HEADLINE_QUANTITIES)].dropna(axis="columns", how="all")

    def __repr__(self) -> str:
        table = self._get_headline_table().to_string(
            index=False, float_format="{:.3g}".format, na_rep="", max_rows=40
        )
        return f"{self.describe_design()}\n{table}"

    def _repr_html_(self) -> str:
        table = self._get_headline_table().to_html(
            index=False, float_format="{:.3g}".format, na_rep="", border=0
        )
        return f"<p>{escape(self.describe_design())}</p>{table}"


def experiment(
    inputs: Any = None,
    *,
    samples: PathLike | pd.DataFrame | None = None,
    pattern: str | None = None,
    reference: str | None = None,
    signals: Sequence[str] | None = None,
    clusters: int | None = None,
    using: str | Sequence[str] = RATIOS,
    min_points: int = 4,
    window: int | None = None,
    window_interval: float | None = None,
    remove_drift: bool = False,
    lineage_samples: int = 20,
    seed: int = 0,
    exclude: Iterable[PathLike] = (),
    read_options: Mapping[str, Any] | None = None,
) -> Experiment:
    """Estimate how the cells of each replicate move, grow and divide, and compare the conditions.

    Conditions and replicates come from `samples`, from `pattern`, or from the tables' columns `condition` and
    `replicate`. Without any, all movies of a condition are one replicate, and there are no p-values.

    Args:
        inputs: Tracked movies: a file, directory, table or `Result`, a list of them, or a dict of them by name.
            By default, the paths in `samples`.
        samples: A sample sheet with `path`, `condition` and `replicate`, as a file or a table.
        pattern: Such as "{condition}/{replicate}/{movie}", matched against the end of each path (or name)
            without its extension. `*` matches text to ignore.
        reference: The condition with which the others are compared. By default the one that is named like a
            control, or else the first.
        signals: The columns to average and align. By default those that are named like intensities.
        clusters: The number of migration classes, as in `classify`.
        using: The measures to cluster, as in `classify`.
        min_points: Shorter tracks are left out of the migration statistics.
        window: The number of steps over which migration is compared, as in `measure`.
        window_interval: The duration of those steps, as in `measure`.
        remove_drift: Whether to take off the motion that all cells of a movie share.
        lineage_samples: How many lineages to sample for the tracking uncertainty; 0 skips it.
        seed: Of that sampling.
        exclude: Files and directories to skip in the directories of `inputs`.
        read_options: Keywords for `read`. Its `images` are paired with the movies by name.
    """
    if not 0 <= lineage_samples <= MAX_LINEAGE_SAMPLES:
        raise InputError(f"lineage_samples must be from 0 to {MAX_LINEAGE_SAMPLES:,}, not {lineage_samples}")
    loaded = read_inputs(inputs, samples, pattern, exclude, read_options or {})
    table = loaded.table
    conditions = list(table["condition"].cat.categories)
    reference = choose_reference(conditions, reference)
    conditions.sort(key=lambda name: name != reference)
    table["condition"] = table["condition"].cat.reorder_categories(conditions)
    design = index_design(table)
    signals = find_signal_columns(table) if signals is None else np.atleast_1d(signals).tolist()

    cells = extract_cells(table, design, signals)
    if remove_drift:
        cells, axes = motility.remove_drift(cells), cells.columns.intersection(list("xyz"))
        table[axes] = table[axes].astype(float)
        table.loc[is_real_cell(table), axes] = cells[axes].to_numpy()
    tracks, tree = Tracks.of(cells), family(cells)
    scale = fit_time_scale(tracks, min_points, window, window_interval)[1]
    intervals = tree.estimate_intervals(cells["group"].to_numpy(), len(design.group_labels))
    intervals = np.nan_to_num(intervals, nan=scale.interval)
    summarizer = Summarizer(scale, signals, design.movie_group, intervals, bool(tree.divides.any()))
    found = summarizer.summarize(tracks)
    classes = motility.classify(found.migration.measures, clusters, using=using)
    estimates = found.estimates | estimate_class_shares(classes, len(intervals))
    sampled_values = []
    for sample in sample_cells(loaded, cells, lineage_samples, seed):
        other = summarizer.summarize(Tracks.of(sample))
        values = other.estimates | estimate_class_shares(classes, len(intervals), other.migration.measures)
        sampled_values.append(np.concatenate([values[name].value for name in estimates]))

    quality = measure_quality(table).drop(columns=list(MOVIE_KEYS), errors="ignore")
    has_probabilities = np.bincount(design.movie_group, quality["uncertain_rate"].notna()) > 0
    samples_by_row = np.column_stack(sampled_values or [np.full(len(estimates) * len(intervals), np.nan)])
    samples_by_row[np.tile(~has_probabilities, len(estimates))] = np.nan
    summary = design.attach_labels(tabulate_estimates(estimates, samples_by_row))
    traces = average_traces(cells, tree, signals, scale.interval)
    survival = tabulate_survival(found.survival)
    traces.attrs["units"] = survival.attrs["units"] = dict.fromkeys(["time", "age"], time_unit(cells))
    return Experiment(
        table=table,
        classes=dataclasses.replace(classes, table=design.attach_labels(classes.table)),
        cycles=design.attach_labels(found.cycles),
        summary=summary,
        comparisons=compare_conditions(summary, reference, samples=samples_by_row),
        observations=design.attach_labels(tabulate_observations(estimates)),
        survival=design.attach_labels(survival),
        traces=design.attach_labels(traces),
        msd=design.attach_labels(found.migration.msd),
        quality=flag_outliers(design.attach_labels(quality.assign(movie=quality.index))),
        conditions=conditions,
        scale=scale,
        settings={
            "signals": signals,
            "clusters": clusters,
            "remove_drift": remove_drift,
            "lineage_samples": len(sampled_values),
            "seed": seed,
        },
    )
