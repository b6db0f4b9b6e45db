"""The appearance of mitosis, learned from the clear divisions of a table whose mothers are known."""

import numpy as np
import pandas as pd
import pytest

from jaxtrack.repair.detections import create_detections
from jaxtrack.repair.mitosis import get_mitosis_log_ratios

FRAME_COUNT, CELL_COUNT = 20, 40
CLEAR_MOTHERS = 10 * CELL_COUNT + np.arange(10)
UNCERTAIN_MOTHER, MERGE_END = 10 * CELL_COUNT + 20, 10 * CELL_COUNT + 30


def get_log_ratios(mother_factor, columns=("corrected_intensity", "std_intensity")):
    """Cells differ severalfold in brightness, which changes by `mother_factor` before a true division."""
    rng, (frame, cell) = np.random.default_rng(0), np.indices((FRAME_COUNT, CELL_COUNT)).reshape(2, -1)
    brightness = rng.lognormal(4, 0.7, CELL_COUNT)[cell] * rng.lognormal(0, 0.04, len(cell))
    brightness[[*CLEAR_MOTHERS, UNCERTAIN_MOTHER]] *= mother_factor
    table = pd.DataFrame({"frame": frame, "x": 10.0 * cell, "y": 0.0})
    table = table.assign(**{name: brightness / (1 + index) for index, name in enumerate(columns)})
    detections = create_detections(table, np.maximum(table.index - CELL_COUNT, -1), has_masks=False)
    log_odds = np.full(len(table), -9.0)
    log_odds[CLEAR_MOTHERS], log_odds[[UNCERTAIN_MOTHER, MERGE_END]] = 6, 1
    return get_mitosis_log_ratios(table, detections, log_odds)


def test_division_without_the_movies_sign_of_mitosis_is_penalised():
    log_ratios = get_log_ratios(2.0)
    assert log_ratios[MERGE_END] < -4
    assert log_ratios[[*CLEAR_MOTHERS, UNCERTAIN_MOTHER]].min() > -0.5


@pytest.mark.parametrize("columns", [(), ("corrected_intensity", "std_intensity")])
def test_movie_without_a_sign_of_mitosis_keeps_its_odds(columns):
    log_ratios = get_log_ratios(1.0, columns)
    assert np.abs(log_ratios[[*CLEAR_MOTHERS, UNCERTAIN_MOTHER, MERGE_END]]).max() < 0.7
