"""From the command's inputs to a job for each movie, with its images and output paths."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxtrack.errors import InputError, unknown
from jaxtrack.io.discovery import QUALITY_FILE_NAME, MovieSource, find_movies, strip_extension
from jaxtrack.io.pairing import pair_images
from jaxtrack.io.records import read_record
from jaxtrack.io.writing import ENDINGS


class Job(NamedTuple):
    """One input with its intensity `images`, its `output` (in `format`, if not by extension) and `report`."""

    source: Path
    images: list[Path]
    output: Path
    format: str | None
    report: Path | None

    @property
    def outputs(self) -> list[Path]:
        return [self.output, self.report] if self.report else [self.output]


class Plan(NamedTuple):
    """The `jobs`, whether they form a batch in an output directory, and a tree's `quality_path`."""

    jobs: list[Job]
    is_batch: bool
    quality_path: Path | None


def _name_inputs(inputs: Sequence[Path]) -> list[str]:
    """Each input's name without its extension and, if any two are alike, with its directories."""
    paths = [strip_extension(Path(os.path.abspath(each))) for each in inputs]
    if len({path.name.casefold() for path in paths}) == len(paths):
        return [path.name for path in paths]
    root = os.path.commonpath([path.parent for path in paths])
    return ["_".join(path.relative_to(root).parts) for path in paths]


def _find_inputs(root: Path, excluded: list[Path], read_options: Mapping[str, Any]) -> list[MovieSource]:
    """The movies at `root`. Earlier results in a tree are inputs only if it has nothing else."""
    excluded = [each for each in excluded if each.resolve() != root.resolve()]
    movies = find_movies([root], exclude=excluded, columns=read_options["columns"], axes=read_options["axes"])
    return [each for each in movies if each.path == root or not read_record(each.path, "track")] or movies


def plan_jobs(
    inputs: Sequence[Path],
    output: Path,
    *,
    ending: str,
    report: bool,
    images: Sequence[Path],
    read_options: Mapping[str, Any],
) -> Plan:
    """One movie is written to `output`. Several are written into it, and a tree is mirrored there."""
    found = [_find_inputs(each, [output, *images], read_options) for each in inputs]
    names_file = len(inputs) == 1 and bool(output.suffix) and output.suffix.lower() in ENDINGS
    if names_file:  # A directory of frames is then one movie, whatever else it holds.
        found[0] = [each for each in found[0] if each.path == inputs[0]] or found[0]
    is_tree = [any(each.path != root for each in movies) for root, movies in zip(inputs, found, strict=True)]
    if names_file or is_tree == [False]:
        if len(found[0]) > 1:
            raise InputError(
                f"{inputs[0]} holds {len(found[0])} movies, such as {found[0][0].path} and {found[0][1].path}; "
                f"name one of them, or give a directory as the output instead of {output}"
            )
        report_path = output.with_name(f"{output.stem}.html") if report else None
        return Plan([Job(found[0][0].path, list(images), output, None, report_path)], False, None)

    extension = f".{ending.lstrip('.')}".rstrip(".")
    if extension.lower() not in ENDINGS:
        raise unknown("--ending", extension, filter(None, ENDINGS))
    if output.is_file():
        raise InputError(f"{output} is an existing file; for several movies the output is a directory")
    names = []
    for prefix, movies, is_mirrored in zip(_name_inputs(inputs), found, is_tree, strict=True):
        names += [
            Path(prefix if len(inputs) > 1 else "", each.name if is_mirrored else "") for each in movies
        ]
    sources = [each.path for movies in found for each in movies]
    jobs = [
        Job(
            source,
            channels,
            output / f"{name}{extension}",
            None if extension else ENDINGS[extension],  # The dot in `0.5uM` begins no extension.
            output / f"{name}.html" if report else None,
        )
        for source, channels, name in zip(sources, pair_images(sources, images), names, strict=True)
    ]
    quality_path = output / QUALITY_FILE_NAME if any(is_tree) else None
    writers: dict[str, object] = {str(quality_path).casefold(): "the table of quality"}
    for job in jobs:
        if (key := str(job.output).casefold()) in writers:
            raise InputError(f"{writers[key]} and {job.source} would both be written to {job.output}")
        writers[key] = job.source
    return Plan(jobs, True, quality_path)
