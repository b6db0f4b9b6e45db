"""A batch of jobs: which outputs may be replaced, which are up to date, and the table of quality."""

import errno
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from jaxtrack.batch.cluster import TaskResult, broadcast_decisions, run_tasks
from jaxtrack.batch.jobs import COMMAND, JobSummary, run_job
from jaxtrack.batch.planning import Job, Plan
from jaxtrack.batch.settings import Settings
from jaxtrack.io.records import Owner, find_recorded_outputs, own_outputs, read_record
from jaxtrack.io.safety import protect_all_inputs
from jaxtrack.io.writing import write
from jaxtrack.lineage.quality import flag_outliers
from jaxtrack.lineage.table import MOVIE_KEYS

if TYPE_CHECKING:
    from distributed import Client


class Outcome(NamedTuple):
    """A `job` of the batch, the `fingerprint` of its inputs, and its `result`, whose value is a `JobSummary`."""

    job: Job
    fingerprint: str | None
    result: TaskResult


def check_outputs(plan: Plan, settings: Settings) -> None:
    """Refuse the whole plan if any output is an input, or a file that `track` may not replace."""
    outputs = [*(path for job in plan.jobs for path in job.outputs), *filter(None, [plan.quality_path])]
    inputs = [path for job in plan.jobs for path in (job.source, *job.images)]
    protect_all_inputs(outputs, [*inputs, settings.model, settings.pins])
    owner = Owner(COMMAND, settings.overwrite, {})
    for output in outputs:
        owner.check_output(output)


def _inspect_job(job: Job, settings: Settings) -> tuple[str | None, JobSummary | None]:
    """The job's fingerprint, and its summary if all of its outputs were made from that fingerprint."""
    fingerprint = settings.compute_fingerprint(job.source, job.images)
    records = [read_record(path, COMMAND) or {} for path in job.outputs]
    if fingerprint and all(record.get("fingerprint") == fingerprint for record in records):
        return fingerprint, JobSummary("already there and up to date", records[0]["quality"])
    return fingerprint, None


def run_batch(plan: Plan, settings: Settings, client: "Client | None", is_writer: bool) -> Iterator[Outcome]:
    """Run the jobs that are not up to date, and yield every job's outcome. A full disk ends the batch."""
    fingerprints: list[str | None] = [None] * len(plan.jobs)
    summaries: list[JobSummary | None] = [None] * len(plan.jobs)

    def find_current_jobs() -> list[bool]:
        check_outputs(plan, settings)
        for index, result in run_tasks(client, _inspect_job, [(job, settings) for job in plan.jobs]):
            fingerprints[index], summaries[index] = result.value or (None, None)
        return [summary is not None for summary in summaries]

    pending = []
    for index, is_current in enumerate(broadcast_decisions(find_current_jobs, len(plan.jobs))):
        if is_current:
            yield Outcome(plan.jobs[index], fingerprints[index], TaskResult(summaries[index], None, []))
        else:
            pending.append((plan.jobs[index], settings, fingerprints[index], is_writer, client is None))
    for index, result in run_tasks(client, run_job, pending):
        if isinstance(result.error, OSError) and result.error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise result.error
        yield Outcome(pending[index][0], pending[index][2], result)


def find_stale_outputs(directory: Path, outcomes: list[Outcome]) -> list[Path]:
    """Earlier results in `directory` that this batch did not renew, as of an input that failed or is gone."""
    current = {None, *(each.fingerprint for each in outcomes if each.result.error is None)}
    renewed = {path for each in outcomes if each.result.error is None for path in each.job.outputs}
    return [
        path
        for path in find_recorded_outputs(directory)
        if path not in renewed and (read_record(path, COMMAND) or {}).get("fingerprint") not in current
    ]


def summarize_quality(
    plan: Plan, settings: Settings, directory: Path, outcomes: list[Outcome]
) -> pd.DataFrame:
    """A row for each movie, with its `path` in `directory` and the outlier flag. A tree's is also written."""
    summaries = {each.job.output: each.result.value for each in outcomes if each.result.error is None}
    rows = [
        {"path": job.output.relative_to(directory).as_posix(), **row}
        for job in plan.jobs
        if job.output in summaries
        for row in summaries[job.output].quality
    ]
    quality = pd.DataFrame(rows)
    names = [name for name in ("path", *MOVIE_KEYS) if name in quality]
    quality = flag_outliers(quality[[*names, *quality.columns.drop(names)]])
    if plan.quality_path:
        with own_outputs(COMMAND, (), settings.overwrite):
            write(quality, plan.quality_path)
    return quality
