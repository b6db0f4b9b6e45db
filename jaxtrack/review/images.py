"""Access to the images that a table was measured from."""

from contextlib import AbstractContextManager
from typing import Any

import pandas as pd

from jaxtrack.repair.rows import open_masks


def open_movie(table: pd.DataFrame) -> AbstractContextManager[Any]:
    """The label and intensity frames of the first row's movie; None if there are none, or they do not match the row."""
    return open_masks(table.iloc[:1], is_only_movie=True)
