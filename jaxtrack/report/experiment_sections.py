"""The figures of an experiment's report, each with the data that it shows, and its tables."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from jaxtrack import plot
from jaxtrack.analysis import Experiment
from jaxtrack.lineage.signals import EVENTS, name_mean
from jaxtrack.plot.experiment_replicates import name_quantity
from jaxtrack.report.experiment_text import DEFINITIONS
from jaxtrack.report.rendering import CaptionedFigure, TextTable, draw_figure, format_table

Section = tuple[list[CaptionedFigure], dict[str, TextTable]]

INCHES_PER_LABEL = 0.2
MARGIN_INCHES = 2.5
HEADINGS = {
    "between_replicates": "SD between replicates",
    "from_tracking": "tracking uncertainty",
    "tracking_rms": "tracking uncertainty",
    "ci_low": "95% CI from",
    "ci_high": "to",
    "p_value": "p",
    "p_adjusted": "adjusted p",
}


@dataclass
class SectionBuilder:
    """Draws the figures of `experiment`, and collects each one's data by its file name."""

    experiment: Experiment
    figure_data: dict[str, pd.DataFrame] = field(default_factory=dict)

    def draw(
        self, name: str, caption: str, data: pd.DataFrame, function: Callable[..., Any], *arguments: Any
    ) -> CaptionedFigure:
        """`function(*arguments)` under a distinct file name that is made from `name`."""
        stem = re.sub(r"\W+", "_", name).lower()[:100]
        while stem in self.figure_data:
            stem += "_"
        self.figure_data[stem] = data
        drawn = draw_figure(stem, caption, function, *arguments)
        if drawn.figure is not None:
            width = INCHES_PER_LABEL * len(drawn.figure.axes[0].get_xticks()) + MARGIN_INCHES
            drawn.figure.set_figwidth(max(width, drawn.figure.get_figwidth()))
        return drawn

    def draw_superplots(self, quantities: list[str]) -> list[CaptionedFigure]:
        """None for a single replicate, which has nothing beside it."""
        experiment, figures = self.experiment, []
        for quantity in quantities:
            replicates, cells = (
                table[table["quantity"] == quantity]
                for table in (experiment.summary, experiment.observations)
            )
            if len(replicates) > 1:
                data = pd.concat([replicates.assign(level="replicate"), cells.assign(level="cell")])
                title = name_quantity(quantity)
                caption = f"{title[0].upper()}{title[1:]}. {DEFINITIONS.get(quantity, '')}"
                figures.append(self.draw(quantity, caption, data, plot.superplot, experiment, quantity))
        return figures

    def tabulate(self, quantities: list[str]) -> dict[str, TextTable]:
        """The estimates of `quantities` by condition, and their comparisons."""
        overview = self.experiment.overview
        names = {
            quantity: name_quantity(quantity) + (f" ({unit})" if unit else "")
            for quantity, unit in zip(overview["quantity"], overview["unit"], strict=True)
        }
        comparisons = self.experiment.comparisons.drop(columns=["reference", "reference_value"])
        counts = comparisons.pop("reference_replicates").astype(str)
        comparisons["replicates"] = comparisons["replicates"].astype(str) + " and " + counts
        tables = {}
        for caption, table in (
            ("Estimates", overview.drop(columns="unit")),
            (f"Differences from {self.experiment.conditions[0]}", comparisons),
        ):
            rows = table.set_index("quantity").loc[
                [each for each in quantities if each in set(table["quantity"])]
            ]
            rows = rows.rename(index=names, columns=HEADINGS).reset_index()
            if len(rows):
                tables[caption] = format_table(rows.loc[:, (rows.notna() & (rows != "")).any()])
        return tables

    def build_sections(self) -> dict[str, Section]:
        """The sections by heading, without those that are empty."""
        experiment, classes = self.experiment, self.experiment.classes
        available, signals = list(experiment.summary["quantity"].unique()), experiment.settings["signals"]
        defined = [name for name in DEFINITIONS if name in available]
        cycle_names, migration_names = defined[: defined.index("speed")], defined[defined.index("speed") :]
        signal_names = [name_mean(name) for name in signals]
        share_names = [name for name in available if re.fullmatch(r"class_\d+_share", name)]
        has_divisions, is_single_movie = "cycle_time" in available, len(experiment.quality) == 1

        cycles, migration, class_figures, traces, quality = ([] for _ in range(5))
        if has_divisions:
            caption = "Kaplan-Meier curves of the time to division, one for each replicate."
            cycles.append(
                self.draw("survival", caption, experiment.survival, plot.survival_curves, experiment)
            )
            for signal in signals:
                for event in EVENTS:
                    data = experiment.traces.query("signal == @signal and event == @event")
                    caption = f"Mean {signal}, aligned to {event}: replicates (thin) and their mean (bold)."
                    traces.append(
                        self.draw(
                            f"{signal}_at_{event}",
                            caption,
                            data,
                            plot.aligned_traces,
                            experiment,
                            signal,
                            event,
                        )
                    )
        else:
            cycle_names, migration_names = [], migration_names + cycle_names
        if not is_single_movie:  # Its own report has these.
            caption = "Mean squared displacement, one line for each replicate."
            migration.append(self.draw("msd", caption, experiment.msd, plot.replicate_msd, experiment))
            caption = "Orphans start late without a mother, and lost cells end early without dividing."
            quality.append(self.draw("quality", caption, experiment.quality, plot.movie_quality, experiment))
            if share_names:
                shares = experiment.summary[experiment.summary["quantity"].isin(share_names)]
                caption = "Each replicate's tracks by class."
                class_figures.append(
                    self.draw("class_shares", caption, shares, plot.class_shares, experiment)
                )
            if classes.clusters:
                caption = "The tracks of all conditions, in the space of two measures."
                class_figures.append(
                    self.draw("measure_space", caption, classes.table, plot.measure_space, classes)
                )
                merges = pd.DataFrame(classes.linkage, columns=["first", "second", "distance", "tracks"])
                caption = "The dendrogram from which the classes are cut."
                class_figures.append(self.draw("dendrogram", caption, merges, plot.dendrogram, classes))
        sections = {
            "Cycles": (cycles + self.draw_superplots(cycle_names), self.tabulate(cycle_names)),
            "Signals": (self.draw_superplots(signal_names) + traces, self.tabulate(signal_names)),
            "Motion": (self.draw_superplots(migration_names) + migration, self.tabulate(migration_names)),
            "Classes": (class_figures + self.draw_superplots(share_names), self.tabulate(share_names)),
            "Quality": (quality, {}),
        }
        if quality:
            movies = experiment.quality.sort_values("outlier", ascending=False, kind="stable")
            sections["Quality"][1]["Movies, outliers first"] = format_table(movies.drop(columns="outlier"))
        if class_figures:
            means = classes.summary.drop(columns=set(classes.summary) - {"tracks", *classes.columns})
            sections["Classes"][1]["The mean measures of each class"] = format_table(means.reset_index())
        return {name: section for name, section in sections.items() if any(section)}
