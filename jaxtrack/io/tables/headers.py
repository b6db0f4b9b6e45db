"""Which column is which."""

import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence

from jaxtrack.errors import InputError, unknown
from jaxtrack.io.tables.dialects import (
    COMMON,
    DIALECTS,
    FIELD_COLUMNS,
    LAST_RESORT,
    LINKS,
    METADATA_FRAMES,
    METADATA_TIMES,
    POSITIONS,
    SOURCE_COLUMNS,
    TIMES,
    Dialect,
)
from jaxtrack.io.units import lookup

NAMES = ("x", "y", "z", *COMMON, "cluster", "name")
MEASURES = ("frame", "t", "x", "y", "z", "area", "volume", "length", "width", "radius", "angle")

_BRACKETED = re.compile(r"([^(\[]+)[(\[](.*)[)\]]", re.DOTALL)
_SUFFIXED = re.compile(r"(.*[^\W_])[\s_/.,]+([^\s_/.,]+)")


def _reduce(text: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def matches(spellings: str, key: str) -> bool:
    """Whether a key is one of these spellings."""
    return bool(key and re.fullmatch(spellings.replace(" ", "|"), key))


@functools.lru_cache(maxsize=1 << 14)
def parse(header: str) -> tuple[str, str | None]:
    """A header's key and unit: `X (µm)` and `x_um` both have the key `x`."""
    header = header.strip()[:500]
    if found := _BRACKETED.fullmatch(header):
        return _reduce(found[1]), found[2].strip() or None
    if (found := _SUFFIXED.fullmatch(header)) and (unit := lookup(found[2])):
        key = _reduce(re.sub(r"[\s_]in$", "", found[1]))
        # x_min is no time, time_frame no unit, and z_slice a unit only of z.
        if unit.kind != "time" or (unit.size and matches(TIMES, key)):
            return key, found[2]
    return _reduce(header), None


@functools.lru_cache(maxsize=1 << 14)
def meaning(header: str) -> str | None:
    """The name that a header would usually have in the table."""
    key = parse(header)[0]
    axes = ((axis, spelling) for family in POSITIONS for axis, spelling in zip("xyz", family, strict=True))
    spellings = (*axes, *COMMON.items(), *LAST_RESORT.items(), *LINKS.items())
    return next((name for name, spelling in spellings if matches(spelling, key)), None)


def is_movie_header(header: str) -> bool:
    """Whether a column of this name may separate movies, as a well or a file name does."""
    key = parse(header)[0]
    return matches(f"{FIELD_COLUMNS} {SOURCE_COLUMNS}", key) and not matches(
        f"{METADATA_FRAMES} {METADATA_TIMES} imagenumber", key
    )


def dialect_of(headers: Sequence[str]) -> Dialect:
    """The first dialect whose signature is among the headers."""
    keys = [parse(header)[0] for header in headers]
    for dialect in DIALECTS.values():
        if all(any(matches(mark, key) for key in keys) for mark in dialect.signature.split()):
            return dialect
    return Dialect("", {})


def _select_time_unit(headers: list[str]) -> list[str]:
    """Of headers that give one time in different units, such as seconds and hours, the finest."""
    sizes = [unit.size if (unit := lookup(parse(header)[1])) else None for header in headers]
    distinct = set(filter(None, sizes))
    return [headers[sizes.index(min(distinct))]] if len(distinct) == len(headers) > 1 else headers


def claim(headers: Sequence[str], spellings: Mapping[str, str], named: dict[str, str]) -> dict[str, str]:
    """Add to `named`, which maps names to headers, each name that a header not yet taken spells."""
    named = dict(named)
    for name, alternatives in spellings.items():
        for spelling in alternatives.split() if name not in named else ():
            free = [
                each for each in headers if matches(spelling, parse(each)[0]) and each not in named.values()
            ]
            if name == "t":
                free = _select_time_unit(free)
            if len(free) > 1 and name not in free:
                raise InputError(
                    f"columns {free[0]!r} and {free[1]!r} could both be {name!r}: "
                    f"choose with --column '{name}={free[0]}'"
                )
            if free:
                named[name] = name if name in free else free[0]
                break
    return named


def find_column(headers: Sequence[str], requested: str) -> str | None:
    """The header that the user means by `requested`: its spelling, or a column number from 1."""
    if requested in headers:
        return requested
    alike = [each for each in headers if _reduce(requested) in (_reduce(each), parse(each)[0])]
    if len(alike) == 1:
        return alike[0]
    is_number = requested.isdecimal() and 1 <= int(requested) <= len(headers)
    return headers[int(requested) - 1] if is_number else None


def chosen(headers: Sequence[str], columns: Mapping[str, str]) -> dict[str, str]:
    """The user's own choices, with each header as the file spells it. "" says that there is no such column."""
    named: dict[str, str] = {}
    for name, requested in columns.items():
        if name not in NAMES:
            raise unknown("column name", name, NAMES)
        header = find_column(headers, requested) if requested else ""
        if header is None:
            raise unknown("column", requested, headers)
        if header and header in named.values():
            raise InputError(f"column {header!r} is given for two names, one of them {name!r}")
        named[name] = header
    return named


def identify(headers: Sequence[str], columns: Mapping[str, str]) -> dict[str, str]:
    """The header of each of the table's names that is present."""
    named = chosen(headers, columns)
    keys = {parse(header)[0] for header in headers}

    def fit(family: tuple[str, ...]) -> tuple[int, int]:
        pairs = list(zip("xy", family, strict=False))
        return (
            sum(axis in named or any(matches(spelling, key) for key in keys) for axis, spelling in pairs),
            sum(axis in named and matches(spelling, parse(named[axis])[0]) for axis, spelling in pairs),
        )

    x, y, z = max(POSITIONS, key=fit)
    named = claim(headers, {"x": x, "y": y, "z": f"{z} z"}, named)
    dialect = dialect_of(headers)
    if dialect is DIALECTS["TrackMate"] and "LABEL" in headers:  # A feature `label` may stand beside it.
        named.setdefault("name", "LABEL")
    # A column that counts in seconds is a time, whatever it is called.
    timed = [
        each for each in headers if (unit := lookup(parse(each)[1])) and unit.kind == "time" and unit.size
    ]
    spellings = dialect.columns | {name: each for name, each in COMMON.items() if name not in dialect.columns}
    named = claim([each for each in headers if each not in timed], {"frame": spellings["frame"]}, named)
    if dialect.angle:
        del spellings["angle"]
    named = claim(headers, {name: each for name, each in spellings.items() if name != "frame"}, named)
    if "frame" not in named and "t" not in named:
        named = claim(timed, {"t": spellings["frame"]}, named)
    named = named if "t" in named else claim(headers, LAST_RESORT, named)
    return {name: header for name, header in named.items() if header}
