"""What a tracked movie can tell besides its lineage: its maps and energies."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxtrack import maps
from jaxtrack.core.arrays import TILE, gather_rows, segment_sum
from jaxtrack.core.kinds import Slots
from jaxtrack.core.problem import State
from jaxtrack.energy.parameters import convert_floats
from jaxtrack.energy.term import Energy
from jaxtrack.energy.view import View
from jaxtrack.errors import InputError
from jaxtrack.tracking.driver import Tracker
from jaxtrack.tracking.programs import Job, get_problem
from jaxtrack.tracking.tracked import Tracked
from jaxtrack.tracking.windows import select_patches


@dataclasses.dataclass(frozen=True, repr=False)
class FittedMap:
    """The map from one frame to the next. In a large frame, a point follows the patch that it lies in."""

    tracker: Tracker
    frame: int

    def __call__(self, points: Float[ArrayLike, "points dim"]) -> Float[np.ndarray, "points dim"]:
        layout, points = self.tracker.layout, np.array(points, dtype=float)
        if points.ndim != 2 or points.shape[1] < layout.dim:
            raise InputError(f"this map takes an array of shape (points, {layout.dim}), not {points.shape}")
        local, cells = (points[:, : layout.dim] - layout.origin) / layout.scale, layout.get_cells(self.frame)
        patch = layout.tile_patch[
            (cells.start + scipy.spatial.cKDTree(layout.position[cells]).query(local)[1]) // TILE
        ]
        for each in np.unique(patch):
            inside = local[patch == each]
            moved = np.asarray(maps.select(self.tracker.state.maps, each)(inside)) - inside.astype(np.float32)
            points[patch == each, : layout.dim] += moved * layout.scale
        return points


@eqx.filter_jit
def _split_by_patch(
    energy: Energy,
    job: Job,
    slots: Slots,
    link_kind: Array,
    is_unlinked: dict[str, Bool[Array, " cells"]],
    tracks: Array,
) -> dict[str, Float[Array, " maps"]]:
    """Each term's share of each patch. A term that is no sum over hypotheses or maps is shared equally.

    `link_kind` is the index of the kind that selects each link, and `is_unlinked` marks the other events' cells.
    """
    problem, blocks = get_problem(energy, job, slots), []
    for index, (kind, allowed) in enumerate(
        zip(problem.kinds, problem.split_blocks(problem.allowed), strict=True)
    ):
        parts = problem.gather_links(kind, link_kind == index) or [is_unlinked[kind.side][None]]
        blocks.append(allowed & jnp.stack(parts).all(axis=0))
    selected, count = problem.collect(blocks), len(problem.maps.centre)
    state = State(
        selected.flat() * 1.0,
        problem.maps,
        tracks,
        jnp.zeros(problem.source_count),
        problem.price,
        jnp.zeros(()),
    )
    source = {"outgoing": jnp.arange(problem.source_count)}
    is_used = problem.target != problem.source
    source["incoming"] = jnp.zeros(problem.cell_count, int).at[problem.target].max(problem.source * is_used)
    linear = energy.evaluate_linear_terms(View.from_state(problem, state))
    shares: dict[str, Any] = {}
    term: Any
    for name, weight, term in energy.items():
        if term.linear:
            shares[name] = weight * sum(
                segment_sum(
                    jnp.sum(cost * block, axis=0),
                    gather_rows(problem.patch, source[kind.side] // TILE),
                    count,
                )
                for kind, cost, block in zip(problem.kinds, linear[name].costs, selected, strict=True)
            )
        elif term.closed_form == "maps":
            shares[name] = weight * term.per_map(state).sum(axis=1)
        else:
            shares[name] = jnp.full(count, weight * term(problem, state) / (problem.patch.max() + 1))
    return dict(shares)


def compute_energies(tracked: Tracked) -> pd.DataFrame:
    """The energy of the rounded lineage, by term and frame pair."""
    tracker, layout, selected = tracked.tracker, tracked.tracker.layout, tracked.selected
    energy, tracks = convert_floats(tracker.energy), tracked.tracks
    keys, first = np.unique(selected.source * len(layout) + selected.target, return_index=True)
    keys, kinds = np.append(keys, -1), np.append(np.tile(selected.kind, len(selected.source))[first], -1)
    ends, starts = ~np.isin(np.arange(len(layout)), selected.source), tracked.parent < 0
    sums = np.zeros((len(layout.step) - 1, len(energy.terms)))
    for selection, job in tracker.extract_final_jobs(
        select_patches(layout, layout.source_patches, tracker.shape)
    ):
        cells, target = np.asarray(job.window.cells, np.int64), np.asarray(job.window.target)
        key = selection.sources * np.int64(len(layout)) + cells[target]
        index = np.searchsorted(keys[:-1], key)
        is_unlinked = {"outgoing": ends[selection.sources], "incoming": starts[cells]}
        starts[cells[target[target != np.arange(target.shape[1])]]] = (
            False  # An appearance counts in one window.
        )
        link_kind = np.where(keys[index] == key, kinds[index], -1)
        shares = _split_by_patch(
            energy, job, tracker.slots, link_kind, is_unlinked, tracks[np.maximum(cells, 0)]
        )
        frames = layout.tile_frame[layout.patches[selection.patches]]
        np.add.at(sums, frames, np.stack([shares[name] for name in energy.names], axis=1)[: len(frames)])
    return pd.DataFrame(sums, columns=energy.names)
