"""`jaxtrack track`."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxtrack.cli import options
from jaxtrack.cli.setup import (
    Overwrite,
    Plugins,
    format_error,
    join_cluster,
    pause_garbage_collection,
    set_cache_variables,
)
from jaxtrack.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

    from jaxtrack.batch.planning import Plan
    from jaxtrack.batch.settings import Settings

MAX_PRINTED_MOVIES = 100  # Of a larger batch, only the outliers are printed.


class Method(StrEnum):
    joint = "joint"
    pairwise = "pairwise"
    sequential = "sequential"


class FigureFormat(StrEnum):
    pdf = "pdf"
    svg = "svg"
    png = "png"


def _print_quality(quality: "pd.DataFrame") -> None:
    outliers = quality[quality["outlier"]]
    shown = quality if len(quality) <= MAX_PRINTED_MOVIES else outliers
    formatters = {name: "{:.1%}".format for name in quality if name.endswith("_rate")}
    if len(shown):
        shown = shown.drop(columns="reason").assign(outlier=shown["outlier"].map({True: "yes", False: ""}))
        print(f"\n{shown.to_string(index=False, formatters=formatters, na_rep='-')}")
    print(f"\nQuality outliers: {len(outliers)} of {len(quality)} movies")
    for _, row in outliers.iterrows():
        print(f"  {' '.join(row.loc[:'detections'].iloc[:-1].dropna().astype(str))}: {row['reason']}")


def _track_single(plan: "Plan", settings: "Settings", client: "Client | None", is_writer: bool) -> None:
    from jaxtrack.batch.cluster import broadcast_decisions
    from jaxtrack.batch.jobs import run_job, run_job_in_chunks
    from jaxtrack.batch.runner import check_outputs

    def check_plan() -> list[bool]:
        check_outputs(plan, settings)
        return []

    broadcast_decisions(check_plan, 0)
    job = plan.jobs[0]
    summary = (
        run_job_in_chunks(job, settings, client) if client else run_job(job, settings, None, is_writer, True)
    )
    if summary:
        print(f"{job.output}: {summary.text}")


def _track_batch(
    plan: "Plan", settings: "Settings", client: "Client | None", is_writer: bool, directory: Path
) -> None:
    from jaxtrack.batch.runner import find_stale_outputs, run_batch, summarize_quality

    outcomes = []
    for outcome in run_batch(plan, settings, client, is_writer):
        outcomes.append(outcome)
        job, (summary, error, notes) = outcome.job, outcome.result
        for text in notes if is_writer else ():
            print(f"{job.source}: {text}", file=sys.stderr)
        if error:
            print(
                f"jaxtrack: {job.source}: {format_error(error).removeprefix(f'{job.source}: ')}",
                file=sys.stderr,
            )
        elif summary:
            images = f" (images: {', '.join(map(str, job.images))})" if job.images else ""
            print(f"{job.output}: {summary.text}{images}", flush=True)
    failure_count = sum(each.result.error is not None for each in outcomes)
    if is_writer:
        if failure_count < len(outcomes):
            _print_quality(summarize_quality(plan, settings, directory, outcomes))
        for path in find_stale_outputs(directory, outcomes):
            print(f"{path} is left from an earlier run with other inputs or options", file=sys.stderr)
    if failure_count:
        raise InputError(f"{failure_count} of {len(outcomes)} inputs failed; the others are in {directory}")


@options.reads
def track(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...", help="Tables, label images, other tools' tracks, or directory trees of them."
        ),
    ],
    output: options.Output,
    method: Annotated[Method, typer.Option(help="How much is optimised together.")] = Method.joint,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="An energy from `jaxtrack fit`.")] = None,
    plugin: Plugins = None,
    divisions: Annotated[bool, typer.Option(help="Whether cells may divide.")] = True,
    repair: Annotated[
        bool, typer.Option(help="Whether to split merged cells, join fragments and drop false detections.")
    ] = True,
    max_gap: Annotated[
        int, typer.Option(metavar="N", min=0, help="The most frames a cell may be missed in a row.")
    ] = 3,
    pins: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Corrections saved from the report or napari, or typed."),
    ] = None,
    report: Annotated[bool, typer.Option("--report", help="Write an HTML report beside the output.")] = False,
    figures: Annotated[
        FigureFormat | None,
        typer.Option(help="Write the report, and also save each of its figures in this format."),
    ] = None,
    ending: Annotated[
        str, typer.Option(help="The format of the outputs, when there are several movies.")
    ] = "csv",
    overwrite: Overwrite = False,
    jobs: Annotated[
        int,
        typer.Option(metavar="N", min=1, help="Worker processes on this machine. Needs the extra `dask`."),
    ] = 1,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="A Dask scheduler whose workers share the file system."),
    ] = None,
    *,
    read: options.Reader,
) -> None:
    """Find which cell became which. Several movies go to a directory, and a rerun skips what is up to date."""
    if sum(map(bool, (jobs > 1, scheduler, os.environ.get("JAX_COORDINATOR_ADDRESS")))) > 1:
        raise InputError(
            "--jobs, --scheduler and JAX_COORDINATOR_ADDRESS exclude each other; use one of them"
        )
    set_cache_variables()
    is_writer = join_cluster()
    with pause_garbage_collection():
        import jaxtrack.tracking.tables  # noqa: F401  # The bulk of what a job imports.
        from jaxtrack.batch.cluster import open_client
        from jaxtrack.batch.planning import plan_jobs
        from jaxtrack.batch.settings import Settings
        from jaxtrack.io.safety import remove_scratch

    def locate(path: Path) -> Path:
        """A scheduler's workers have working directories of their own."""
        return path.expanduser().absolute() if scheduler else path.expanduser()

    read_options: dict[str, Any] = read.options | {"tracks": False, "links": None}
    images = [locate(each) for each in read_options.pop("images") or ()]
    output = locate(output)
    plan = plan_jobs(
        [locate(each) for each in sources],
        output,
        ending=ending,
        report=report or figures is not None,
        images=images,
        read_options=read_options,
    )
    if pins and len(plan.jobs) > 1:
        raise InputError("pins name the cells of one input; track that input by itself")
    settings = Settings(
        read_options,
        {"method": method.value, "divisions": divisions, "max_gap": max_gap, "repair": repair},
        model=model and locate(model),
        plugins=tuple(plugin or ()),
        pins=pins and locate(pins),
        figure_format=figures and figures.value,
        overwrite=overwrite,
    ).with_digest()
    try:
        with open_client(jobs, scheduler) as client:
            if plan.is_batch:
                _track_batch(plan, settings, client, is_writer, output)
            else:
                _track_single(plan, settings, client, is_writer)
    except BaseException:
        if jobs > 1:  # Closing the cluster may have killed a worker that was writing.
            for path in (path for job in plan.jobs for path in job.outputs):
                remove_scratch(path)
        raise
