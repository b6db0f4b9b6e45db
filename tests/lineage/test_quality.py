"""Quality per movie."""

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.lineage.quality import flag_outliers, measure_quality


def test_rates_match_counts_of_a_small_lineage():
    table = pd.DataFrame(
        [
            (0, 0, -1, 1.0, "cell"),
            (1, 0, -1, 1.0, "cell"),
            (2, 1, 0, 0.5, "cell"),
            (3, 1, 0, 1.0, "cell"),
            (4, 1, -1, 1.0, "false"),
            (5, 2, 1, 1.0, "merged"),
            (6, 2, 2, 1.0, "cell"),
            (7, 2, -1, 0.8, "cell"),
        ],
        columns=["id", "frame", "parent", "probability", "status"],
    )
    assert measure_quality(table).iloc[0].to_dict() == pytest.approx(
        {"detections": 8, "frames": 3, "tracks": 5, "divisions": 1, "orphan_rate": 1 / 5, "loss_rate": 1 / 4}
        | {"gap_rate": 1 / 4, "uncertain_rate": 2 / 8, "repair_rate": 2 / 8}
    )


def test_only_the_broken_movie_is_an_outlier():
    truth, rng = jt.simulate.nuclei(frames=10, cells=40), np.random.default_rng(0)
    movies = [
        truth.assign(movie=index, parent=truth["parent"].mask(rng.random(len(truth)) < rate, -1))
        for index, rate in enumerate([0.01] * 7 + [0.2])
    ]
    quality = flag_outliers(measure_quality(pd.concat(movies)))
    assert quality["movie"][quality["outlier"]].tolist() == [7] and "orphan_rate" in quality["reason"][7]
    assert not flag_outliers(quality.tail(2))["outlier"].any()
