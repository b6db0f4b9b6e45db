import numpy as np
import pandas as pd
import pytest

from jaxtrack.errors import InputError
from jaxtrack.lineage.appearance import FLOOR, read_relative_intensity


def read_brightness(corrected, variation):
    table = pd.DataFrame({"corrected_intensity": corrected, "std_intensity": variation})
    return read_relative_intensity(table, "corrected_intensity")


@pytest.mark.parametrize("sign", [1, -1])
def test_cells_that_stand_out_are_relative_to_their_median(sign):
    np.testing.assert_allclose(
        read_brightness(sign * np.array([50, 100, 200]), 20) - FLOOR, [0.5, 1, 2], 1e-5
    )


@pytest.mark.parametrize("median", [-1, 0, 1])
def test_phase_contrast_shows_the_bright_cell_and_not_the_noise(median):
    brightness = read_brightness(median + np.array([-3, -1, 0, 2, 60]), 20)
    np.testing.assert_allclose(brightness - FLOOR, [0.85, 0.95, 1, 1.1, 4], 1e-5)


def test_table_without_intensities_has_no_brightness():
    assert np.isnan(read_brightness([np.nan, np.inf], np.nan)).all()


def test_repeated_intensity_column_is_refused():
    table = pd.DataFrame([[1.0, 2.0]], columns=["corrected_intensity"] * 2)
    with pytest.raises(InputError, match="more than one column named 'corrected_intensity'"):
        read_relative_intensity(table, "corrected_intensity")
