"""One job: reading an input, tracking it, and writing its outputs with their records."""

import json
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from jaxtrack.batch.checkpoints import Checkpoints
from jaxtrack.batch.chunks import plan_chunks, track_chunks
from jaxtrack.batch.planning import Job
from jaxtrack.batch.settings import Settings
from jaxtrack.io.images.detection import is_image_source
from jaxtrack.io.records import own_outputs
from jaxtrack.io.safety import note
from jaxtrack.io.writing import MASK_FORMATS, check_output, write
from jaxtrack.lineage.quality import measure_quality

if TYPE_CHECKING:
    from distributed import Client

    from jaxtrack.tracking import Result

COMMAND = "track"


class JobSummary(NamedTuple):
    """A line of `text` for the user, and a row of `quality` for each movie of the input."""

    text: str
    quality: list[dict[str, Any]]


def _write_outputs(
    job: Job, settings: Settings, fingerprint: str | None, table: pd.DataFrame, result: "Result | None"
) -> JobSummary:
    quality = json.loads(measure_quality(table).to_json(orient="records"))
    with own_outputs(COMMAND, job.outputs, settings.overwrite, fingerprint=fingerprint, quality=quality):
        # Masks are drawn from the repaired cells, to which the table refers.
        write(table, job.output, format=job.format)
        if job.report:
            from jaxtrack.report import write_report

            write_report(
                job.report, table, result, title=job.source.name, figure_format=settings.figure_format
            )
    if result is not None:
        return JobSummary(result.summary(), quality)
    totals = pd.DataFrame(quality)[["detections", "tracks", "divisions"]].sum()
    return JobSummary(", ".join(f"{count:,} {name}" for name, count in totals.items()), quality)


def run_job(
    job: Job, settings: Settings, fingerprint: str | None, is_writer: bool, progress: bool
) -> JobSummary | None:
    """Track the job's input in this process. Only the process that `is_writer` writes and has a summary."""
    cells = settings.read_cells(job.source, job.images)
    check_output(cells, job.output, format=job.format)
    result = settings.track_cells(cells, progress and is_writer)
    return _write_outputs(job, settings, fingerprint, result.table, result) if is_writer else None


def run_job_in_chunks(job: Job, settings: Settings, client: "Client") -> JobSummary:
    """Share one input among the workers of `client`, resuming the chunks that an earlier run finished."""
    fingerprint = settings.compute_fingerprint(job.source, job.images)
    checkpoints = Checkpoints.open(job.output, fingerprint)
    if is_image_source(job.source):
        from jaxtrack.batch.measuring import read_in_chunks  # The readers of images are slow to import.

        cells = read_in_chunks(job.source, job.images, settings, client, checkpoints)
    else:
        cells = settings.read_cells(job.source, job.images)
    output_format = check_output(cells, job.output, format=job.format)
    chunks = plan_chunks(cells, client, settings.track_options["max_gap"], checkpoints)
    if settings.pins:
        note("Pins refer to the whole movie, so it is tracked in one process.")
    if settings.pins or len(chunks) == 1:
        result = settings.track_cells(cells, progress=True)
        summary = _write_outputs(job, settings, fingerprint, result.table, result)
    else:
        lineages = track_chunks(
            cells, chunks, client, settings.track_cells, checkpoints, output_format in MASK_FORMATS
        )
        summary = _write_outputs(job, settings, fingerprint, lineages.table, None)
    checkpoints.delete()
    return summary
