"""Differences between conditions, with the replicate as the unit of analysis."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import stats

from jaxtrack.errors import InputError, unknown

CONFIDENCE_LEVEL = 0.95
CONTROL_NAME = re.compile(r"control|ctrl?|untreated|vehicle|dmso|mock|wt|wild.?type", re.IGNORECASE)
PAIRED, STUDENT, WELCH = "paired t-test", "Student's t-test", "Welch's t-test"
COLUMNS = (
    *("quantity", "condition", "reference", "difference", "ci_low", "ci_high", "p_value", "p_adjusted"),
    *("reference_value", "tracking_rms", "test", "replicates", "reference_replicates", "note"),
)


def choose_reference(conditions: Sequence[str], requested: str | None) -> str:
    """`requested`, or else the condition that is named like a control, or else the first."""
    if requested is None:
        return next((name for name in conditions if CONTROL_NAME.fullmatch(str(name))), conditions[0])
    for name in conditions:
        if str(name) == str(requested):
            return name
    raise unknown("reference condition", requested, conditions)


def compare_conditions(
    summary: pd.DataFrame,
    reference: str | None = None,
    *,
    samples: Float[np.ndarray, "rows samples"] | None = None,
) -> pd.DataFrame:
    """Compare each condition with `reference`, for every quantity.

    The test is the paired t-test on the replicates whose names the two conditions share, if those are at
    least two and at least half of each condition's. Otherwise it is on all of them: Student's t-test if the
    conditions have equally many, and else Welch's. With equal numbers the two have the same statistic, and
    Welch's degrees of freedom make the intervals of two or three replicates too wide.

    Args:
        summary: A row for each `condition`, `replicate` and `quantity`, with its `value`.
        reference: By default the condition that is named like a control, or else the first.
        samples: The values of each row of `summary` under sampled lineages.

    Returns:
        A row for each quantity and other condition: the `difference` of the means, its 95% confidence interval
        `ci_low` to `ci_high`, `p_value`, `p_adjusted` (by Benjamini-Hochberg over all rows), `reference_value`,
        `tracking_rms` (how far the difference moves over `samples`), the `test`, the numbers of `replicates`
        and `reference_replicates` used, and a `note` that says why a value is blank.
    """
    for column in ("condition", "replicate", "quantity", "value"):
        if column not in summary:
            raise unknown("column of the summary", column, summary.columns)
    if summary.duplicated(["condition", "replicate", "quantity"]).any():
        raise InputError("the summary has several values for one replicate; average its cells first")
    conditions = list(summary["condition"].unique())
    reference = choose_reference(conditions, reference)
    values = summary["value"].to_numpy(dtype=float, na_value=np.nan)
    deviations = np.full((len(values), 1), np.nan) if samples is None else samples - values[:, None]
    rows_by_replicate: dict[tuple[str, str], dict[str, int]] = {}
    for row, (quantity, condition, replicate) in enumerate(
        summary[["quantity", "condition", "replicate"]].to_numpy()
    ):
        if np.isfinite(values[row]):
            rows_by_replicate.setdefault((quantity, condition), {})[replicate] = row
    comparisons = [
        {"quantity": quantity, "condition": condition, "reference": reference, "test": "", "note": ""}
        | _compare_rows(
            values,
            deviations,
            *(rows_by_replicate.get((quantity, each), {}) for each in (condition, reference)),
        )
        for quantity in summary["quantity"].unique()
        for condition in conditions
        if condition != reference
    ]
    table = pd.DataFrame(comparisons, columns=list(COLUMNS))
    if (is_tested := table["p_value"].notna()).any():
        table.loc[is_tested, "p_adjusted"] = stats.false_discovery_control(table["p_value"][is_tested])
    missing = Counter(map(tuple, summary[["quantity", "condition"]].to_numpy()[~np.isfinite(values)]))
    for row, (quantity, condition, note) in enumerate(table[["quantity", "condition", "note"]].to_numpy()):
        if not note and (count := missing[quantity, condition] + missing[quantity, reference]):
            table.loc[row, "note"] = f"possibly biased: {count} of the replicates had no value"
    return table


def _compare_rows(
    values: Float[np.ndarray, " rows"],
    deviations: Float[np.ndarray, "rows samples"],
    treated: dict[str, int],
    control: dict[str, int],
) -> dict[str, Any]:
    """One comparison. `treated` and `control` give the row of each replicate that has a value."""
    shared = [replicate for replicate in treated if replicate in control]
    is_paired = len(shared) >= max(2, len(treated) / 2, len(control) / 2)
    rows, reference_rows = (
        [side[name] for name in (shared if is_paired else side)] for side in (treated, control)
    )
    result: dict[str, Any] = {"replicates": len(rows), "reference_replicates": len(reference_rows)}
    if not rows or not reference_rows:
        return result | {"note": "no estimate: no replicate of one of the conditions has a value"}
    first, second = values[rows], values[reference_rows]
    shifts = pd.Series(deviations[rows].mean(axis=0) - deviations[reference_rows].mean(axis=0))
    result |= {
        "difference": first.mean() - second.mean(),
        "reference_value": second.mean(),
        "tracking_rms": np.sqrt((shifts**2).mean()),
    }
    if min(len(first), len(second)) < 2:
        return result | {"note": "no p-value: one replicate cannot show how much replicates vary"}
    spread = np.ptp(first - second) if is_paired else np.ptp(first) + np.ptp(second)
    if spread <= 1e-6 * np.abs(np.r_[first, second]).max():  # The measures have the precision of float32.
        return result | {"note": "no p-value: the values do not vary between replicates"}
    if is_paired:
        name, test = PAIRED, stats.ttest_rel(first, second)
    else:
        # Centring changes nothing, but spares SciPy's warning about the precision of a constant sample.
        origin = min(first, second, key=np.ptp)[0]
        name = STUDENT if len(first) == len(second) else WELCH
        test = stats.ttest_ind(first - origin, second - origin, equal_var=name == STUDENT)
    low, high = test.confidence_interval(CONFIDENCE_LEVEL)
    return result | {
        "ci_low": low,
        "ci_high": high,
        "p_value": test.pvalue,
        "test": name,
    }
