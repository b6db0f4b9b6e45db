"""The brightness and texture of each row, from the intensity columns that reading label images adds."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxtrack.lineage.table import read_column

FLOOR = 0.1
"""Added to intensities in units of their median, so that their logarithm is finite."""


def _read_channels(table: pd.DataFrame, prefix: str) -> dict[str, Float[np.ndarray, " rows"]]:
    """The columns that start with `prefix` and have any finite value, by their suffix."""
    channels = {
        name.removeprefix(prefix): read_column(table, name, np.float32)
        for name in map(str, table)
        if name.startswith(prefix)
    }
    return {suffix: values for suffix, values in channels.items() if np.isfinite(values).any()}


def read_relative_intensity(table: pd.DataFrame, prefix: str) -> Float[np.ndarray, " rows"]:
    """The geometric mean of the columns that start with `prefix`, each relative to its median; NaN without any.

    Cells may be darker than the background. In phase contrast they also differ less from it than their own pixels
    vary, and ratios to such a median would be noise, so the median is raised to that variation.
    """
    variation = {
        suffix: np.nanmedian(each) for suffix, each in _read_channels(table, "std_intensity").items()
    }
    logs = []
    for suffix, values in _read_channels(table, prefix).items():
        median = np.nanmedian(values)
        if scale := max(abs(median), variation.get(suffix, 0)):
            sign = -1 if median < -scale / 2 else 1
            logs.append(np.log(np.maximum(1 + sign * (values - median) / scale, 0) + FLOOR))
    return np.exp(np.mean(logs, axis=0)) if logs else np.full(len(table), np.nan, dtype=np.float32)
