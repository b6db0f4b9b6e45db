"""Parquet tables, through pyarrow."""

from pathlib import Path

import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.frames import get_stated_numbering
from jaxtrack.io.safety import check_size, optional
from jaxtrack.io.units import units_of


def read(path: Path) -> pd.DataFrame:
    """The table under the file's own headers."""
    parquet = optional("pyarrow.parquet", "parquet")
    try:
        metadata = parquet.read_metadata(path)
        check_size(metadata.num_rows * metadata.num_columns * 8, "the unpacked table")
        return pd.read_parquet(path)
    except (ValueError, OSError) as error:
        raise InputError(f"this is no readable Parquet file: {error}") from error


def write(table: pd.DataFrame, path: Path) -> None:
    """A Parquet column has one type, so one that mixes text and numbers becomes text."""
    mixed = [name for name in table if pd.api.types.infer_dtype(table[name]) in ("mixed", "mixed-integer")]
    texts = [name for name in mixed if any(isinstance(cell, str) for cell in table[name])]
    plain = table.astype(dict.fromkeys(texts, "string")).rename(columns=str)
    plain.attrs = {"units": units_of(table), **get_stated_numbering(table)}
    # Measurements rarely repeat, and trying a dictionary on them takes longer than writing them.
    repeating = [
        name for name, dtype in plain.dtypes.items() if dtype.kind != "f" and name not in ("id", "parent")
    ]
    plain.to_parquet(path, index=False, use_dictionary=repeating)
