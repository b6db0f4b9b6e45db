"""The prose of an experiment's report: what each quantity means, the caveats, and the methods paragraph."""

from importlib.metadata import version

from jaxtrack.analysis import Experiment
from jaxtrack.analysis.migration import get_max_lag

DEFINITIONS = {
    "cycle_time": "The Kaplan-Meier median of the time from birth to division. The dots are the completed cycles "
    "alone, which are biased towards short ones.",
    "doubling_time": "From the slope of the log cell count over time; blank if the count falls.",
    "population_growth_rate": "The slope of the log cell count over time.",
    "division_rate": "Divisions per cell and unit of time.",
    "loss_rate": "Tracks that end early without dividing, per cell and unit of time: deaths and missed cells.",
    "birth_size": "The size at a cell's first detection.",
    "division_size": "The size at the last detection before a division.",
    "added_size": "The growth from birth to division.",
    "sister_correlation": "Of cycle time, between sisters.",
    "mother_daughter_correlation": "Of cycle time, between mother and daughter.",
    "speed": "Path length over duration, in the units of the tracks (pixels per frame if uncalibrated).",
    "persistence": "The mean cosine between successive steps: 1 is straight on, 0 is random.",
    "directionality": "Net distance over path length in one window: 1 is a straight line.",
    "msd_exponent": "1 is a random walk, 2 a straight run, and below 1 is confined.",
    "turning_angle": "The mean angle between successive steps.",
    "confinement": "Staggered: 1 for a straight path, near 0 for one that returns.",
    "asphericity": "Staggered: 1 for points on a line, 0 for a round cloud.",
    "outreach": "Staggered: the widest span over the path length.",
    "displacement": "Staggered: the net distance over the widest span.",
    "prolateness": "Staggered: 1 for a cigar-shaped path, 0 for a flat one.",
}


def list_caveats(experiment: Experiment) -> list[str]:
    """What the reader must know before trusting the numbers."""
    summary, caveats = experiment.summary, []
    replicate_counts = summary.groupby("condition", sort=False)["replicate"].nunique()
    single = list(replicate_counts.index[replicate_counts < 2])
    if len(experiment.conditions) == 1 and len(experiment.quality) > 1:
        caveats.append(
            "There is one condition, so nothing is compared. Name conditions with --pattern or --samples."
        )
    elif single and len(experiment.conditions) > 1:
        names = ", ".join(single[:5]) + ", ..." * (len(single) > 5)
        caveats.append(
            f"No p-values for conditions with one replicate ({names}): cells and positions of one replicate are "
            "not independent, so they cannot show how much a repeated experiment would differ."
        )
    if count := int(summary.loc[summary["quantity"] == "cycle_time", "value"].isna().sum()):
        caveats.append(
            f"{count} of the replicates have no cycle time: the movie ends before half of the cells born in it divide."
        )
    if count := int(experiment.quality["outlier"].sum()):
        caveats.append(
            f"Outliers in tracking quality: {count} of the movies. They are included; see quality.csv."
        )
    return caveats


def describe_methods(experiment: Experiment) -> str:
    """A paragraph for a paper, with the versions and settings that were used."""
    settings, scale, classes = experiment.settings, experiment.scale, experiment.classes
    quantities = set(experiment.summary["quantity"])
    unit = classes.table.attrs["units"].get("window_interval", "time units")
    libraries = ", ".join(f"{name} {version(name)}" for name in ("JAX", "NumPy", "pandas", "SciPy"))
    sentences = [
        f"Tracks ({experiment.describe_design()}) were analysed with jaxtrack {version('jaxtrack')} ({libraries}).",
        "The mean motion of each movie's cells was subtracted as drift." if settings["remove_drift"] else "",
        f"Migration was measured on tracks of at least {scale.min_points} points, sampled every "
        f"{scale.interval:.4g} {unit}; the staggered measures (Mokhtari et al. 2013, PLoS ONE 8: e80808) and "
        f"directionality were averaged over windows of {scale.window} steps, and the MSD exponent was fitted on "
        f"lags of up to {get_max_lag(scale)} steps.",
        f"The tracks of all conditions were clustered together by centroid linkage on {', '.join(classes.using)}, "
        f"into {classes.clusters} class{'es' * (classes.clusters != 1)} "
        f"({'as requested' if settings['clusters'] else 'chosen from the dendrogram'}).",
    ]
    if "cycle_time" in quantities:
        sentences.append(
            "Cycle time is the Kaplan-Meier median over cells whose birth was observed, with lost and undivided "
            "cells censored, interpolated within one frame interval."
        )
    if "birth_size" in quantities:
        sentences.append(
            "Masks that touch the image border were left out of size statistics."
            if "touches_border" in experiment.table
            else "The tables did not mark cells at the image border, so none were left out of size statistics."
        )
    if tests := sorted(set(experiment.comparisons["test"]) - {""}):
        sentences.append(
            f"Each replicate gave one value per quantity. Conditions were compared with {experiment.conditions[0]} "
            f"by two-sided tests on those values ({' or '.join(tests)}; paired where the conditions share "
            "replicates), with 95% confidence intervals that are not adjusted. P-values were adjusted over all "
            f"{experiment.comparisons['p_value'].count()} tests by the Benjamini-Hochberg procedure."
        )
    sentences.append(
        f"Tracking uncertainty is the root mean square change of each value over {settings['lineage_samples']} "
        f"lineages sampled from the link probabilities (seed {settings['seed']})."
        if settings["lineage_samples"]
        else "Tracking uncertainty was not estimated, since no lineages were sampled from link probabilities."
    )
    return " ".join(filter(None, sentences))
