"""The `jaxtrack` command. Each module here is one subcommand, and imports the library only when it runs."""

import gc
import sys

import typer

from jaxtrack.batch.caches import rebuild_damaged_cache_entries
from jaxtrack.cli import analyze, convert, demo, fit, score, simulate, track
from jaxtrack.cli.setup import Terminated, format_error, unwind_on_termination
from jaxtrack.errors import InputError

app = typer.Typer(
    help="Track cells through divisions, and characterise how they move.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    track.track,
    analyze.analyze,
    score.score,
    fit.fit,
    convert.convert,
    simulate.simulate,
    demo.demo,
):
    app.command()(command)


def main() -> None:
    """Run the command; what the user can mend is reported in one line, with a non-zero exit."""
    gc.set_threshold(200_000)  # Importing and tracing make many objects that last, and little garbage.
    try:
        with unwind_on_termination(), rebuild_damaged_cache_entries():
            app()
    except (InputError, OSError) as error:
        print(f"jaxtrack: {format_error(error)}", file=sys.stderr)
        sys.exit(1)
    except Terminated as error:
        print(
            f"jaxtrack: stopped by {error.args[0].name}; unfinished outputs were discarded", file=sys.stderr
        )
        sys.exit(128 + error.args[0])
    finally:
        gc.freeze()  # Or Python would search them all for garbage on its way out.
