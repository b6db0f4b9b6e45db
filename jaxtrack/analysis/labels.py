"""The condition and replicate of each input, from a pattern over its path or from a sample sheet."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

import pandas as pd

from jaxtrack.errors import InputError, unknown
from jaxtrack.io.discovery import strip_extension
from jaxtrack.io.reading import read_plain
from jaxtrack.io.safety import PathLike
from jaxtrack.lineage.table import MOVIE_KEYS

Labels = dict[str, str]
"""Values for some of `MOVIE_KEYS`."""


def _compile_pattern(pattern: str, field: str, wildcard: str) -> re.Pattern[str]:
    expression, seen = "", set()
    for index, part in enumerate(re.split(r"\{([^{}]*)\}", pattern.replace("\\", "/").lstrip("/"))):
        if index % 2 == 0:
            expression += wildcard.join(map(re.escape, part.split("*")))
        elif part not in MOVIE_KEYS:
            raise unknown("field of the pattern (write * for text to ignore)", part, MOVIE_KEYS)
        else:
            expression += f"(?P={part})" if part in seen else f"(?P<{part}>{field})"
            seen.add(part)
    if not seen:
        raise InputError(f"the pattern {pattern!r} has no field, such as {{condition}} or {{replicate}}")
    return re.compile(f"(?:^|/){expression}$")


def match_pattern(pattern: str, path: Path) -> Labels:
    """The fields of `pattern`, matched against the end of `path` without its extension, or else with it."""
    greedy, lazy = _compile_pattern(pattern, "[^/]+", "[^/]*?"), _compile_pattern(pattern, "[^/]+?", "[^/]*")
    absolute = Path(os.path.abspath(path))
    for text in (strip_extension(absolute).as_posix(), absolute.as_posix()):
        if (match := greedy.search(text)) and (other := lazy.search(text)):
            if match.groupdict() != other.groupdict():
                raise InputError(
                    f"the pattern {pattern!r} matches {path} both as {match.groupdict()} and as "
                    f"{other.groupdict()}; add literal text to the pattern, or use a sample sheet"
                )
            return match.groupdict()
    raise InputError(f"the pattern {pattern!r} does not match the end of {strip_extension(path)}")


class SampleSheet:
    """A table with `path`, and `condition`, `replicate` or both. A directory stands for all its movies."""

    def __init__(self, source: PathLike | pd.DataFrame) -> None:
        table = read_plain(source, ("path", *MOVIE_KEYS))
        keys = [key for key in MOVIE_KEYS if key in table]
        if "path" not in table or not {"condition", "replicate"}.intersection(keys):
            raise InputError(
                "a sample sheet needs the columns path, condition and replicate; "
                f"it has {', '.join(map(str, table.columns))}"
            )
        table = table[["path", *keys]].astype("string").apply(lambda column: column.str.strip())
        for name in table:
            if (is_blank := table[name].fillna("") == "").any():
                raise InputError(
                    f"column {name!r} of the sample sheet is blank in row {is_blank.argmax() + 1}"
                )
        self.directory = Path() if isinstance(source, pd.DataFrame) else Path(source).expanduser().parent
        self.paths = [Path(path.replace("\\", "/")).expanduser() for path in table["path"]]
        self.labels: list[Labels] = table[keys].to_dict("records")

    def locate_paths(self) -> list[Path]:
        """Each row's path, relative to the sheet's directory if it exists there."""
        return [self.directory / path if (self.directory / path).exists() else path for path in self.paths]

    def match_paths(self, paths: Sequence[Path]) -> list[Labels]:
        """The labels of each movie, by the row that names it most exactly. Extensions are ignored.

        Every movie needs a row and every row a movie, so that a misspelt name cannot drop data.
        """
        rows_by_suffix: dict[tuple[str, ...], list[int]] = {}
        for row, (path, located) in enumerate(zip(self.paths, self.locate_paths(), strict=True)):
            names = {path, strip_extension(path)} | ({located.resolve()} if located.exists() else set())
            for name in names:
                rows_by_suffix.setdefault(name.parts, []).append(row)
        found, unused = [], set(range(len(self.paths)))
        for path in paths:
            rows = next((rows_by_suffix[key] for key in _list_suffixes(path) if key in rows_by_suffix), None)
            if rows is None:
                raise InputError(f"the sample sheet has no row for {path}")
            if any(self.labels[row] != self.labels[rows[0]] for row in rows):
                raise InputError(
                    f"rows {rows[0] + 1} and {rows[-1] + 1} of the sample sheet both name {path}"
                )
            found.append(self.labels[rows[0]])
            unused -= set(rows)
        if unused:
            raise InputError(
                f"the sample sheet lists {self.paths[min(unused)]}, which is not among the inputs"
            )
        return found


def _list_suffixes(path: Path) -> list[tuple[str, ...]]:
    """The keys under which a sheet may name `path` or a directory above it: exact ones, then suffixes."""
    absolute = Path(os.path.abspath(path))
    names: list[PurePath] = [absolute, strip_extension(absolute), *absolute.parents]
    suffixes = [name.parts[start:] for name in names for start in range(len(name.parts))]
    return [*(each.parts for each in (path.resolve(), *path.resolve().parents)), *suffixes]
