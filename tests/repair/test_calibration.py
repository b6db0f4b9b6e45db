import numpy as np
import pandas as pd
import pytest

from jaxtrack.repair.calibration import select_samples


@pytest.mark.parametrize(("frame_count", "expected_sizes"), [(50, [1500]), (500, [2500, 12_500])])
def test_long_movie_has_a_second_larger_sample_apart_from_the_first(frame_count, expected_sizes):
    step = np.repeat(np.arange(frame_count), 200)
    table = pd.DataFrame(np.random.default_rng(0).random((len(step), 2)), columns=["x", "y"])
    samples = list(select_samples(table, step))
    assert list(map(len, samples)) == expected_sizes
    assert len(np.unique(np.concatenate(samples))) == sum(expected_sizes)
