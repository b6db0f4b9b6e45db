"""The three methods of Gor et al. 2005, as short compositions of the same passes."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from jaxtrack.core.arrays import TILE
from jaxtrack.errors import InputError
from jaxtrack.lineage.numbering import child_counts
from jaxtrack.pipeline.config import PassSettings
from jaxtrack.tracking.driver import Tracker
from jaxtrack.tracking.events import Events, Links
from jaxtrack.tracking.layout import Cells
from jaxtrack.tracking.pins import Pins
from jaxtrack.tracking.rounding import round_assignments
from jaxtrack.tracking.windows import Selection, select_patches, select_sources

# The passes end when one changes no more parents than these shares of all of them, in a small and in a large
# movie, plus a share of the uncertain ones. The next pass would change several times fewer.
CHANGED_SHARE, UNCERTAIN_SHARE = (3e-4, 4e-3), 0.3
REPEAT_SHARE = 2e-3  # With more uncertainty per cell, the final pass is repeated on its own context.
SAMPLE_SIZE = 2000  # A movie over three times this size is recalibrated on about this many of its cells.
UNSETTLED_SHARE = 0.3  # A patch with this share of unsettled cells has its map refitted.
COARSE_SWEEPS = 7  # In a pass whose multipliers are good from the start, and that another pass follows.


@dataclass
class Run:
    """The passes over one movie, which report the share done to `report_progress`.

    Attributes:
        held: the links of earlier stages that later ones pin, with the probabilities they had while they were free.
    """

    tracker: Tracker
    report_progress: Callable[[float], None] = lambda share: None
    converged: bool = True
    held: list[Links] = field(default_factory=list)

    @property
    def _is_large(self) -> bool:
        """Whether all passes but the first skip the settled cells."""
        return self.tracker.is_local and self.tracker.layout.counts[:-1].sum() > 3 * SAMPLE_SIZE

    def _select_windows(self, settings: PassSettings) -> list[Selection]:
        """All of a small movie. Of a large one, after its first pass: a sample and the hard patches, whose maps are
        refitted, and the other unsettled sources. In a final pass, only the unsettled sources."""
        tracker, layout = self.tracker, self.tracker.layout
        patches = layout.source_patches
        if not (
            tracker.state.pass_count and (self.tracker.is_local if settings.is_final else self._is_large)
        ):
            return list(select_patches(layout, patches, tracker.shape, int(not tracker.prepared.is_pairwise)))
        is_unsettled = np.asarray(tracker.state.inputs.competition.is_unsettled)
        share = np.add.reduceat(is_unsettled, layout.patches[:-1] * TILE, dtype=int) / (
            np.diff(layout.patches) * TILE
        )
        is_whole = (share > UNSETTLED_SHARE) & ~settings.is_final
        if settings.calibrate:
            stride = min(layout.counts.sum() // SAMPLE_SIZE, len(patches))
            is_whole[patches[stride // 2 :: stride]] = True
        sources = np.flatnonzero(is_unsettled)
        sources = sources[~is_whole[layout.tile_patch[sources // TILE]]]
        return [
            *select_patches(layout, np.flatnonzero(is_whole), tracker.shape),
            *select_sources(sources, tracker.shape),
        ]

    def _run_pass(self, use_gaps: bool, is_final: bool) -> PassSettings:
        settings = self.tracker.get_settings(is_final)
        settings = settings._replace(use_gaps=settings.use_gaps or use_gaps)
        if (
            self.tracker.is_local
        ):  # No cost reads the track coordinates, so `Tracked.tracks` fits them on demand.
            settings = settings._replace(joint=False)
        is_warm = self.tracker.state.pass_count or (self._is_large and not settings.cooling)
        if is_warm and not is_final and self.tracker.is_local and self.tracker.config.annealing is None:
            settings = settings._replace(sweeps=min(settings.sweeps, COARSE_SWEEPS))
        self.tracker = self.tracker.solve(self._select_windows(settings), settings)
        if np.isnan(self.tracker.state.beliefs.entering).any():
            raise InputError(
                "the solution is NaN: a term that overrides `costs` or `__call__` must return finite values"
            )
        self.report_progress(min(int(self.tracker.state.pass_count) / self.tracker.config.passes, 1))
        return settings

    def iterate_to_convergence(
        self, pins: Pins, max_passes: int | None = None, use_gaps: bool = False, finish: bool = True
    ) -> Events:
        """Run passes until the lineage stops changing, then, if `finish`, the final one. Returns the chosen events."""
        self.tracker = self.tracker.with_constraints(pins.to_constraints())
        if len(self.tracker.layout.step) > 1:
            for index in range(max_passes or self.tracker.config.passes):
                settings = self._run_pass(use_gaps, False)
                self.tracker, progress = self.tracker.update_context(settings.damping)
                allowance = CHANGED_SHARE[int(self._is_large)] * self.tracker.layout.counts.sum()
                self.converged = bool(
                    progress.changed_count <= 1 + allowance + UNCERTAIN_SHARE * progress.uncertainty
                )
                if self.converged and index > 0:
                    break
            if finish:
                self._run_pass(use_gaps, True)
                if progress.uncertainty > REPEAT_SHARE * self.tracker.layout.counts.sum():
                    self.tracker = self.tracker.update_context(
                        np.asarray(self.tracker.config.context.damping)
                    )[0]
                    self._run_pass(use_gaps, True)
        events = Events.from_beliefs(self.tracker.state.beliefs, self.tracker.base_energy.kinds)
        return round_assignments(events, pins.may_vanish, pins.may_appear)

    def hold_links(self, pins: Pins, parent: Cells) -> Pins:
        """`pins` with the links of `parent` forced too."""
        self.held.append(self._get_free_links(parent >= 0))
        return pins.with_links(parent)

    def _get_free_links(self, is_selected: np.ndarray) -> Links:
        """The latest links into the selected cells that were not held before."""
        links = Links.from_beliefs(self.tracker.state.beliefs)
        for earlier in self.held:
            is_selected[earlier.target] = False
        return Links(*(each[is_selected[links.target]] for each in links))

    def get_links(self) -> Links:
        """The probability of every link."""
        parts = [*self.held, self._get_free_links(np.ones(len(self.tracker.layout), dtype=bool))]
        return Links(*map(np.concatenate, zip(*parts, strict=True)))

    def close_gaps(self, pins: Pins, chosen: Events) -> Events:
        """Hold the moves found so far, and link the ends and starts of tracks across gaps.

        Divisions stay open, since a cell that comes back after a gap is easily taken for a daughter.
        """
        if self.tracker.state.inputs.movie.max_gap == 0:
            return chosen
        parent = chosen.get_parents(len(pins.parent))
        return self.iterate_to_convergence(
            self.hold_links(pins, np.where(child_counts(parent)[parent] == 1, parent, -1)), 3, True
        )


def track_sequential(run: Run, pins: Pins) -> Events:
    """Moves alone (Eq. 1), then siblings for the cells left over (Eq. 2), then gaps."""
    chosen = run.iterate_to_convergence(pins.with_moves_only())
    if (pins.divides >= 0).any():
        chosen = run.iterate_to_convergence(run.hold_links(pins, chosen.get_parents(len(pins.parent))), 5)
    return run.close_gaps(pins, chosen)


def track_pairwise(run: Run, pins: Pins) -> Events:
    """Moves and divisions together, with a map for each pair of frames (Eq. 3); then gaps."""
    return run.close_gaps(pins, run.iterate_to_convergence(pins))


def track_joint(run: Run, pins: Pins) -> Events:
    """Moves, divisions, links across gaps, maps and track coordinates, all together (after Eq. 5)."""
    return run.iterate_to_convergence(pins)


METHODS = {"sequential": track_sequential, "pairwise": track_pairwise, "joint": track_joint}
