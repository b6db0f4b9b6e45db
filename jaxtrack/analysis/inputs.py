"""Read the movies of an experiment into one table, in which each has a condition, a replicate and a name."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtrack import io
from jaxtrack.analysis.calibration import concatenate_calibrated
from jaxtrack.analysis.labels import Labels, SampleSheet, match_pattern
from jaxtrack.errors import InputError
from jaxtrack.io.discovery import strip_extension
from jaxtrack.io.safety import PathLike
from jaxtrack.io.sources import naming
from jaxtrack.lineage.numbering import parent_rows
from jaxtrack.lineage.table import MOVIE_KEYS, movies
from jaxtrack.tracking import Result

DEFAULT_LABELS = {"condition": "all", "replicate": "1"}


class Source(NamedTuple):
    """One input. `content` is a path, a table or a `Result`; patterns and sample sheets match `path`."""

    name: str
    path: Path
    content: Any


class Inputs(NamedTuple):
    """The rows of all movies, with `MOVIE_KEYS` as categories, and the `Result` that begins at a row."""

    table: pd.DataFrame
    results: dict[int, Result]


def _list_sources(
    inputs: Any, exclude: Iterable[PathLike], columns: Mapping[str, str] | None
) -> list[Source]:
    if isinstance(inputs, Mapping):
        return [Source(str(name), Path(str(name)), content) for name, content in inputs.items()]
    given = [inputs] if isinstance(inputs, str | os.PathLike | pd.DataFrame | Result) else list(inputs)
    if not all(isinstance(each, str | os.PathLike) for each in given):
        return [Source(str(number), Path(str(number)), each) for number, each in enumerate(given, 1)]
    found = io.find_movies(given, exclude=exclude, columns=columns)  # type: ignore[arg-type]
    # Overlapping inputs must not count a movie twice.
    paths = list({each.path.resolve(): each.path for each in found}.values())
    root = os.path.commonpath([Path(os.path.abspath(path)).parent for path in paths] or [Path()])
    names = [strip_extension(Path(os.path.abspath(path))).relative_to(root).as_posix() for path in paths]
    # `track` can write one movie in several formats.
    if (is_repeated := pd.Index(names).duplicated()).any():
        first, second = paths[names.index(names[is_repeated.argmax()])], paths[is_repeated.argmax()]
        raise InputError(f"{first} and {second} differ only in their format; give one of them, or rename it")
    return [Source(name, path, path) for name, path in zip(names, paths, strict=True)]


def _read_tables(sources: list[Source], options: Mapping[str, Any]) -> list[pd.DataFrame]:
    images = [Path(each).expanduser() for each in options.get("images") or ()]
    tables = []
    for source, paired in zip(sources, io.pair_images([each.path for each in sources], images), strict=True):
        if isinstance(source.content, Result):
            tables.append(source.content.table)
        else:
            tables.append(io.read(source.content, **{**options, "images": paired or None}))
        with naming(source.name):
            parent_rows(tables[-1])  # Refuses detections that were never tracked.
    return tables


def _describe_movies(table: pd.DataFrame, source: Source, labels: Labels, is_only: bool) -> pd.DataFrame:
    """A row for each movie in `table`: `MOVIE_KEYS`, and a `unique_name` for when those repeat."""
    keys = [key for key in MOVIE_KEYS if key in table]
    own = table[keys].iloc[np.unique(movies(table), return_index=True)[1]].astype("string")
    for key in {"condition", "replicate"}.intersection(keys).difference(labels):
        if own[key].isna().any():
            raise InputError(f"column {key!r} of {source.name} has blanks; every row needs a {key}")
    prefix = [] if is_only and keys else [source.name]
    unique_names = ["/".join([*prefix, *names]) for names in own.fillna("").to_numpy(dtype=object)]
    defaults = {
        key: value for key, value in (DEFAULT_LABELS | {"movie": source.name}).items() if key not in own
    }
    return own.fillna(source.name).assign(**(defaults | labels), unique_name=unique_names)


def read_inputs(
    inputs: Any,
    samples: PathLike | pd.DataFrame | None,
    pattern: str | None,
    exclude: Iterable[PathLike],
    read_options: Mapping[str, Any],
) -> Inputs:
    """Find, label, read and concatenate the movies. The parameters are those of `experiment`."""
    if samples is not None and pattern is not None:
        raise InputError("give either a sample sheet or a pattern, not both")
    sheet = None if samples is None else SampleSheet(samples)
    if inputs is None:
        inputs = sheet.locate_paths() if sheet else []
    sources = _list_sources(inputs, exclude, read_options.get("columns"))
    if not sources:
        raise InputError("there are no inputs; name files, directories or a sample sheet")
    paths = [source.path for source in sources]
    labels = (
        sheet.match_paths(paths)
        if sheet
        else [match_pattern(pattern, each) if pattern else {} for each in paths]
    )
    tables = _read_tables(sources, read_options)

    by_source = [
        _describe_movies(*each, len(sources) == 1) for each in zip(tables, sources, labels, strict=True)
    ]
    described = pd.concat(by_source, ignore_index=True)
    is_repeated = described.duplicated(list(MOVIE_KEYS), keep=False)
    described["movie"] = described["movie"].where(~is_repeated, described["unique_name"])
    first_movies = np.cumsum([0, *map(len, by_source)])
    movie = np.concatenate(
        [movies(table) + first for table, first in zip(tables, first_movies, strict=False)]
    )
    combined = concatenate_calibrated(
        [table.drop(columns=list(MOVIE_KEYS), errors="ignore") for table in tables],
        [source.name for source in sources],
    )
    for position, key in enumerate(MOVIE_KEYS):
        codes, names = pd.factorize(described[key].astype(str))
        combined.insert(position, key, pd.Categorical.from_codes(codes[movie], names))
    files = [path for table in tables for path in table.attrs.get("sources", ())]
    if isinstance(samples, str | os.PathLike):
        files.append(os.path.abspath(Path(samples).expanduser()))
    combined.attrs["sources"] = files
    first_rows = np.cumsum([0, *map(len, tables)]).tolist()
    contents = zip(first_rows, (source.content for source in sources), strict=False)
    return Inputs(combined, {row: content for row, content in contents if isinstance(content, Result)})
