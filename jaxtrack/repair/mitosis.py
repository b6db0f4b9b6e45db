"""What this movie's mothers look like, learned from its clearest divisions. The end of a merge does not look so."""

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Float

from jaxtrack.lineage.appearance import read_relative_intensity
from jaxtrack.lineage.numbering import roots
from jaxtrack.repair.detections import Detections, Values
from jaxtrack.repair.features import get_spread

CLEAR_LOG_ODDS = 3.0
"""A division with these log odds has half the weight of a certain one as an example."""
ATYPICAL_FRACTION = 0.02
"""Of the mothers, those that look like any cell."""
PRIOR_COUNT = 2.0
"""With this many clear divisions, the evidence has half its weight."""
TRACK_PRIOR_COUNT, MIN_SPREAD = 3.0, 0.02
WEIGHT = 1.7
"""The signs last for several frames, of which the score uses one."""


def _measure_signs(table: pd.DataFrame, detections: Detections) -> Float[np.ndarray, "detections 2"]:
    """Log brightness and log variation less the median of each detection's track, in robust deviations."""
    parent = detections.parent
    track = roots(np.where(detections.child_count[parent] == 1, parent, -1))
    columns = [read_relative_intensity(table, name) for name in ("corrected_intensity", "std_intensity")]
    logs = pd.DataFrame(np.log(columns).T[detections.rows])
    logs -= logs.median()
    length = np.bincount(track)[track, None]
    signs = (logs - logs.groupby(track).transform("median") * length / (length + TRACK_PRIOR_COUNT)).fillna(0)
    return (signs / [get_spread(signs[name].to_numpy(), MIN_SPREAD) for name in signs]).to_numpy()


def get_mitosis_log_ratios(table: pd.DataFrame, detections: Detections, log_odds: Values) -> Values:
    """For each detection, the log likelihood ratio of its appearance if it is a mother; 0 without intensities.

    It is at most 0, since the networks have counted a brightening mother already; they cannot know that in this movie
    a division never happens without one.

    `log_odds` are those of each detection's dividing. The signs are projected on their mean among the clear divisions,
    and that score is taken as normal, among mothers and among all detections.
    """
    signs = _measure_signs(table, detections)
    weights = scipy.special.expit(log_odds - CLEAR_LOG_ODDS) * (log_odds > 0)
    direction = weights @ np.arcsinh(signs / 2)
    if not direction.any():
        return np.zeros(len(detections))
    score = signs @ (direction / np.linalg.norm(direction))
    # Sisters often share a mask for their first frame.
    score = np.where(detections.parent >= 0, np.maximum(score, score[detections.parent]), score)
    centre, spread = np.median(score), get_spread(score, 1.0)
    mother_centre = np.quantile(score, 0.5, weights=weights, method="inverted_cdf")
    deviation = np.quantile(np.abs(score - mother_centre), 0.5, weights=weights, method="inverted_cdf")
    mother_spread = max(1.48 * deviation, spread)
    score = score.clip(centre, max(centre, mother_centre))
    log_ratio = ((score - centre) / spread) ** 2 / 2 - ((score - mother_centre) / mother_spread) ** 2 / 2
    log_ratio += np.log((1 - ATYPICAL_FRACTION) * spread / mother_spread)
    log_ratio = np.logaddexp(log_ratio, np.log(ATYPICAL_FRACTION)).clip(max=0)
    return WEIGHT * log_ratio * weights.sum() / (weights.sum() + PRIOR_COUNT)
