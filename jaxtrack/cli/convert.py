"""`jaxtrack convert`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtrack.cli import options
from jaxtrack.cli.setup import Overwrite

_MASK_OPTIONS = ("axes", "channel", "position")  # With --masks, these describe the masks, not the input.


@options.reads
def convert(
    source: options.Input,
    output: options.Output,
    masks: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="The label images that a table was measured in, to relabel by track."
        ),
    ] = None,
    overwrite: Overwrite = False,
    *,
    read: options.Reader,
) -> None:
    """Read cells or tracks in any format, and write them in another."""
    from jaxtrack import io

    with io.own_outputs("convert", [output], overwrite):
        if masks is None:
            table, handle = read(source), None
        else:
            from jaxtrack.io.images.reading import create_handle

            table = read(source, **dict.fromkeys(_MASK_OPTIONS))
            handle = create_handle(masks, **{name: read.options[name] for name in _MASK_OPTIONS})
        io.write(table, output, masks=handle)
    print(f"Wrote {len(table):,} detections to {output}")
