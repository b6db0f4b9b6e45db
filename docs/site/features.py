"""Write docs/features.md from the declared features: `python docs/site/features.py`."""

from collections.abc import Iterable
from pathlib import Path

from jaxtrack.core.derived import DERIVED_FEATURES
from jaxtrack.pipeline.context import CONTEXT_FEATURES
from jaxtrack.pipeline.window import LINK_FEATURES

PAGE = """# What a cell offers

A term's methods get cells, which map names to values. A cell has each column of the table that holds numbers or
equal-sized arrays, as float32 in the table's units, apart from `id`, the columns that name its movie and those of a
result. It also has the features below; a column that is named like one of them is offered as `input_<name>`.
Lengths are in units of the movie's typical distance between cells, and times in its usual interval between frames.
`python docs/site/features.py` writes this page.

## Derived from the table

{derived}

## Links

A successor also has its link's features. Beyond a gap, its `position` and `smoothed` are moved back to the frame
after its source.

{links}

## Context

These come from the pass before, and are neutral, mostly 0, in the first. So that no link confirms itself, read what
lies in the past from a source, and what lies in the future from a successor.

{context}
"""
GEOMETRY = {"smoothed": "Its track coordinates.", "warped": "Where it is expected in the next frame."}


def format_table(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(
        ["| Feature | Meaning |", "|---|---|", *(f"| `{name}` | {text} |" for name, text in rows)]
    )


def render_page() -> str:
    derived, context = (
        [(spec.name, spec.description) for spec in specs] for specs in (DERIVED_FEATURES, CONTEXT_FEATURES)
    )
    return PAGE.format(
        derived=format_table([*derived, *GEOMETRY.items()]),
        links=format_table(LINK_FEATURES.items()),
        context=format_table(context),
    )


if __name__ == "__main__":
    (Path(__file__).parents[1] / "features.md").write_text(render_page(), "utf-8")
