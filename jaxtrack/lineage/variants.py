"""The scores of several variants of a tracker on several movies, with bootstrap intervals."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxtrack.lineage.scores import Score

RESAMPLE_COUNT = 2000
CONFIDENCE_QUANTILES = (0.025, 0.975)
_COUNTS = ["wrong", "n", "divisions_right", "divisions_found", "divisions_true"]


def _compute_metrics(counts: Float[np.ndarray, "*shape 5"]) -> dict[str, Float[np.ndarray, "*shape"]]:
    """`Score.error` and `Score.division_f1` of arrays of `_COUNTS`."""
    wrong, n, right, found, true = np.moveaxis(counts, -1, 0)
    division_f1 = np.where(found + true > 0, 2 * right / np.maximum(found + true, 1), 1.0)
    return {"error": wrong / np.maximum(n, 1), "division_f1": division_f1}


@dataclass(frozen=True, repr=False)
class VariantScores:
    """What `ablate` and `benchmark` return. The first variant is the baseline.

    Attributes:
        scores: A row for each `variant` and `movie`, with the fields of `score`, `error` and `division_f1`.
    """

    scores: pd.DataFrame

    @classmethod
    def from_scores(cls, scores: Mapping[tuple[str, str], Score]) -> Self:
        """Tabulate `scores`, whose keys are (variant, movie)."""
        rows = [
            {"variant": variant, "movie": movie, "error": each.error, "division_f1": each.division_f1}
            | asdict(each)
            for (variant, movie), each in scores.items()
        ]
        return cls(pd.DataFrame(rows))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each `metric` and `variant`: its `value` over all movies and its `difference` from the baseline.

        `ci_low` and `ci_high`, and `difference_low` and `difference_high`, are 95% percentile intervals from
        resampling the movies, the same ones for every variant. They are blank for one movie, and too narrow
        for a handful.
        """
        groups = self.scores.groupby("variant", sort=False)
        counts = np.stack([group.sort_values("movie")[_COUNTS].to_numpy(float) for _, group in groups])
        movie_count = counts.shape[1]
        weights = np.random.default_rng(0).multinomial(
            movie_count, [1 / movie_count] * movie_count, RESAMPLE_COUNT
        )
        resampled = _compute_metrics(weights @ counts)

        def get_interval(samples: Float[np.ndarray, "variants resamples"]) -> Float[np.ndarray, "2 variants"]:
            return np.quantile(samples, CONFIDENCE_QUANTILES, axis=1) * (1 if movie_count > 1 else np.nan)

        parts = []
        for metric, value in _compute_metrics(counts.sum(axis=1)).items():
            part = pd.DataFrame(
                {"metric": metric, "variant": self.scores["variant"].unique(), "value": value}
            )
            part["ci_low"], part["ci_high"] = get_interval(resampled[metric])
            part["difference"] = value - value[0]
            part["difference_low"], part["difference_high"] = get_interval(
                resampled[metric] - resampled[metric][0]
            )
            parts.append(part)
        return pd.concat(parts, ignore_index=True)

    def __repr__(self) -> str:
        return self.summary.to_string(index=False, float_format="{:.4f}".format)
