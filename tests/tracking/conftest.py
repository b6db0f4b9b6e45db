import pandas as pd
import pytest

import jaxtrack as jt


@pytest.fixture(scope="session")
def follows():
    """Whether a result's tracks are exactly the cells that the column `cell` names."""

    def check(table):
        pairs = len(table[["cell", "track"]].drop_duplicates())
        return pairs == table["cell"].nunique() == table["track"].nunique()

    return check


@pytest.fixture(scope="session")
def colony():
    return jt.simulate.colony(frames=12, cells=40, seed=1)


@pytest.fixture(scope="session")
def tracked_colony(colony):
    return jt.track(colony)


@pytest.fixture
def five():
    """Five cells in three frames, with ids of 10 * frame + cell. Cell 12 divides into 22 and 25."""
    places = [(0, 0), (30, 2), (14, 16), (-2, 31), (31, 29)]
    rows = [
        (10 * frame + cell, frame, x + 0.3 * frame * (-1) ** cell, y + 0.1 * frame * cell)
        for frame in range(3)
        for cell, (x, y) in enumerate(places)
    ]
    rows[12:13] = [(22, 2, 11.5, 16.2), (25, 2, 17.5, 16.4)]
    return pd.DataFrame(rows, columns=["id", "frame", "x", "y"])
