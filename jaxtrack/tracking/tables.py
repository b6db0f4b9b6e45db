"""`track`: detections in, lineage out."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from numbers import Integral
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd

from jaxtrack.core.kinds import DEFAULT_KINDS
from jaxtrack.energy.defaults import default_energy
from jaxtrack.energy.term import Energy, Term
from jaxtrack.errors import InputError, unknown
from jaxtrack.lineage.table import rows_by_movie
from jaxtrack.pipeline.config import PassConfig
from jaxtrack.solver.annealing import Annealing
from jaxtrack.threads import limit_library_threads
from jaxtrack.tracking.anisotropy import estimate_z_scale
from jaxtrack.tracking.chunked import ChunkedResult
from jaxtrack.tracking.chunks import OVERLAP_FRAMES, split_table
from jaxtrack.tracking.driver import Tracker
from jaxtrack.tracking.layout import Layout
from jaxtrack.tracking.methods import METHODS, Run
from jaxtrack.tracking.outputs import prepare_table
from jaxtrack.tracking.pin_tables import resolve_pins
from jaxtrack.tracking.pins import Pins, get_movie_pins
from jaxtrack.tracking.populations import find_static_rows
from jaxtrack.tracking.repairing import TrackRows, track_with_repair
from jaxtrack.tracking.result import Result
from jaxtrack.tracking.tracked import Tracked
from jaxtrack.tracking.windows import get_bucket_size

if TYPE_CHECKING:
    from jaxtrack.solver.exact import ExactSolver

MAX_GAP, MAX_GAP_LIMIT = 3, 100
MAX_WHOLE_ROWS = 2_000_000  # A longer movie is tracked in chunks of frames, which bounds the memory.
NO_PINS = pd.DataFrame({"id": 0, "parent": 0, "pin": "link", "count": 0}, index=[0]).head(0)
_get_default_energy = cache(default_energy)


def check_max_gap(max_gap: int) -> int:
    if not isinstance(max_gap, Integral) or not 0 <= max_gap <= MAX_GAP_LIMIT:
        raise InputError(f"max_gap is a whole number of frames from 0 to {MAX_GAP_LIMIT}, not {max_gap!r}")
    return max_gap


def start_tracker(
    table: pd.DataFrame,
    energy: Energy,
    config: PassConfig,
    pins: pd.DataFrame | None,
    divisions: bool,
    max_gap: int,
    map: str | np.ndarray,
    is_static: bool = False,
) -> tuple[Tracker, Pins]:
    """The tracker of one prepared movie before its first pass, and its share of the resolved `pins`.

    Static objects never divide, but share the compiled solver of the movie's cells.
    """
    with limit_library_threads():
        layout = Layout.from_table(table, estimate_z_scale(table))
        layout = layout.pad(get_bucket_size(len(layout)))
        own_pins = get_movie_pins(pins, table["id"].to_numpy(), layout, divisions and not is_static)
        return Tracker.from_table(
            table, layout, energy, config, own_pins.to_constraints(), max_gap, map, divisions
        ), own_pins


@contextmanager
def _show_progress(progress: bool | Callable[[float], None]) -> Iterator[Callable[[float], None]]:
    if callable(progress) or not progress:
        yield progress or (lambda share: None)
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal and not console.is_jupyter
    ) as bar:
        task = bar.add_task("Tracking", total=1)
        yield lambda share: bar.update(task, completed=share)


@dataclasses.dataclass(frozen=True)
class _RowTracker:
    """The checked options of `track`. Calling it tracks a prepared table, with each row as one cell."""

    method: str
    energy: Energy
    config: PassConfig
    divisions: bool
    max_gap: int
    map: str | np.ndarray
    solver: "ExactSolver | None"
    separates_static: bool

    def _split_populations(
        self, table: pd.DataFrame, pins: pd.DataFrame
    ) -> Iterator[tuple[np.ndarray, bool]]:
        """The rows of each movie's cells, and then of its static objects; and whether they are the latter."""
        for rows in rows_by_movie(table):
            part = table if len(rows) == len(table) else table.iloc[rows]
            if self.separates_static and (is_static := find_static_rows(part, pins)).any():
                yield from ((rows[~is_static], False), (rows[is_static], True))
            else:
                yield rows, False

    def __call__(self, table: pd.DataFrame, pins: pd.DataFrame, report: Callable[[float], None]) -> Result:
        def report_movie(finished: int, row_count: int, share: float) -> None:
            report((finished + share * row_count) / len(table))

        tracked, finished = [], 0
        for rows, is_static in self._split_populations(table, pins):
            part = table if len(rows) == len(table) else table.iloc[rows]
            tracker, own_pins = start_tracker(
                part, self.energy, self.config, pins, self.divisions, self.max_gap, self.map, is_static
            )
            run = Run(tracker, partial(report_movie, finished, len(rows)))
            selected = METHODS[self.method](run, own_pins)
            tracker = dataclasses.replace(run.tracker, state=jax.device_get(run.tracker.state))
            tracked.append(
                Tracked(
                    rows, tracker, own_pins, selected, run.get_links(), run.converged, is_static=is_static
                )
            )
            if self.solver is not None:
                from jaxtrack.tracking.costs import solve_exactly

                tracked[-1] = solve_exactly(tracked[-1], self.solver)
            finished += len(rows)
        settings = {
            "method": self.method,
            "divisions": self.divisions,
            "max_gap": self.max_gap,
            "map": self.map if isinstance(self.map, str) else "known",
            "calibrate": self.config.calibrate,
            "repair": False,
            "pins": len(pins),
            "terms": ", ".join(self.energy.names),
        }
        return Result.from_movies(table, settings, tracked, pins)


def track(
    cells: pd.DataFrame,
    *,
    method: str = "joint",
    energy: Energy | Term | None = None,
    divisions: bool = True,
    max_gap: int = MAX_GAP,
    pins: pd.DataFrame | None = None,
    map: str | np.ndarray = "thin-plate",
    calibrate: bool = True,
    leave_one_out: bool = True,
    repair: bool = True,
    config: PassConfig | None = None,
    annealing: Annealing | None = None,
    solver: "ExactSolver | None" = None,
    progress: bool | Callable[[float], None] = False,
) -> Result:
    """Find which cell became which, through divisions. Each movie of the table is calibrated by itself.

    Args:
        cells: a row for each detection, with `frame` (or `t`), `x`, `y` and optionally `z`, `area` or
            `volume`, `length`, `width` and `angle`.
        method: "joint", "pairwise" or "sequential".
        energy: what to minimise, in place of `default_energy()`.
        divisions: whether cells may divide.
        max_gap: the most frames in a row that a track may be missing from.
        pins: rows of `id`, `parent` and `pin`, which is "link", "no link", "division" or "no division";
            or, for the repair, "false" or "cells" with a `count`.
        map: "thin-plate", "affine", "rigid" or "none"; or a known homogeneous matrix that takes
            (x, y, [z], 1) to the next frame, or a stack of them.
        calibrate: whether to estimate the energy's `Calibrated` parameters from the movie.
        leave_one_out: whether each cell is expected where its neighbours and its own track suggest, rather than
            where the energy's map alone, which its own match has pulled on, sends it.
        repair: whether to split merged cells, join fragments, drop false detections, recognise budding and track
            static debris apart. It is skipped without `leave_one_out`, and for an energy with a
            hypothesis kind of its own.
        config: the schedule of the passes and the parameters of the context, as for `run_passes`.
        annealing: the temperatures, steps, sweeps and tolerance of every pass, in place of `config`'s.
        solver: `ExactSolver()` selects the final lineage by integer programming rather than by rounding.
        progress: whether to show a progress bar; or a function to call with the share done, after each pass.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    energy = (
        _get_default_energy()
        if energy is None
        else energy
        if isinstance(energy, Energy)
        else Energy([energy])
    )
    config = config or PassConfig()
    config = dataclasses.replace(
        config,
        annealing=annealing or config.annealing,
        calibrate=calibrate and config.calibrate,
        leave_one_out=leave_one_out and config.leave_one_out,
        joint=method == "joint" and config.joint,
    )
    table = prepare_table(cells)
    pins = NO_PINS if pins is None else resolve_pins(pins, table)
    # A user's own kind of event, such as a fusion, may be what the repair would take for an error.
    repair = repair and config.leave_one_out and energy.kinds == DEFAULT_KINDS
    track_rows = _RowTracker(method, energy, config, divisions, check_max_gap(max_gap), map, solver, repair)
    track_table: TrackRows = partial(track_with_repair, track_rows) if repair else track_rows
    with _show_progress(progress) as report:
        if np.ndim(map) < 3 and solver is None and len(table) > MAX_WHOLE_ROWS:
            chunks = split_table(table, 1, OVERLAP_FRAMES + max_gap)
            if max(len(rows) for rows in rows_by_movie(table)) > max(
                MAX_WHOLE_ROWS, *(len(each.rows) for each in chunks)
            ):
                return ChunkedResult.from_chunks(table, pins, chunks, track_table, report)
        return track_table(table, pins, report)
