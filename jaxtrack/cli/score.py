"""`jaxtrack score`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtrack.cli import options


@options.reads
def score(
    result: Annotated[Path, typer.Argument(help="The lineage to judge, in any format that holds one.")],
    truth: Annotated[Path, typer.Argument(help="The reference lineage.")],
    by_position: Annotated[
        bool, typer.Option("--by-position", help="Match detections by position, not by id.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    *,
    read: options.Reader,
) -> None:
    """Count a lineage's wrong parents against a reference, with division F1 and pieces per track."""
    from dataclasses import asdict
    from json import dumps

    import jaxtrack as jt

    found = jt.score(read(result), read(truth), by_position=by_position)
    derived = ("error", "same_cell_wrong", "same_cell_error", "sister_error", "division_f1")
    print(dumps(asdict(found) | {name: getattr(found, name) for name in derived}) if json else found)
