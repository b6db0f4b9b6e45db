"""The costs that the final pass gave a movie's events, to explain a link, to sample or to solve exactly."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.sparse import coo_array

from jaxtrack.core.kinds import HypothesisKind, Slots
from jaxtrack.energy.parameters import convert_floats
from jaxtrack.energy.term import Energy
from jaxtrack.solver.annealer import Annealer
from jaxtrack.solver.annealing import Annealing
from jaxtrack.solver.exact import ExactSolver
from jaxtrack.tracking.driver import Tracker
from jaxtrack.tracking.events import Events
from jaxtrack.tracking.layout import Cells
from jaxtrack.tracking.programs import Job, get_problem
from jaxtrack.tracking.rounding import get_constraints
from jaxtrack.tracking.tracked import Tracked
from jaxtrack.tracking.windows import select_sources

PINNED_COST = 100.0  # Of leaving a cell without a link where a pin requires one.


class PricedEvents(NamedTuple):
    """The allowed events of one kind in one window: their cells, and each linear term's weighted costs."""

    kind: HypothesisKind
    owner: Cells
    linked: Int[np.ndarray, "links events"]
    costs: dict[str, Float[np.ndarray, " events"]]


@eqx.filter_jit
def _evaluate_window(energy: Energy, job: Job, slots: Slots, leave_one_out: bool) -> list[tuple[Any, ...]]:
    annealer = Annealer(energy, get_problem(energy, job, slots), Annealing(leave_one_out=leave_one_out))
    problem = annealer.problem
    allowed = problem.split_blocks(problem.allowed)
    return [
        (
            allowed[index] & (annealer.unpriced_costs[index] == 0),
            problem.get_links(kind) if kind.link_count else None,
            {name: each.weight * each.costs[index] for name, each in annealer.linear.items()},
        )
        for index, kind in enumerate(problem.kinds)
    ]


def price_events(tracker: Tracker, sources: Cells) -> Iterator[PricedEvents]:
    """The events of `sources`, and of the cells that their links enter."""
    energy = convert_floats(tracker.energy)
    for _, job in tracker.extract_final_jobs(select_sources(sources, tracker.shape)):
        cells, target = np.asarray(job.window.cells, np.int64), np.ravel(job.window.target)
        far_ends = {
            "outgoing": cells[target],
            "incoming": np.resize(cells[: tracker.shape.sources], len(target)),
        }
        blocks = jax.device_get(_evaluate_window(energy, job, tracker.slots, tracker.config.leave_one_out))
        for kind, (allowed, links, costs) in zip(energy.kinds, blocks, strict=True):
            owner = cells[np.nonzero(allowed)[1]]
            linked = (
                np.zeros((0, len(owner)), int) if links is None else far_ends[kind.side][links[:, allowed]]
            )
            yield PricedEvents(
                kind, owner, linked, {name: costs[name][allowed] for name in energy.names if name in costs}
            )


def get_relative_costs(
    tracked: Tracked,
) -> tuple[Events, Float[np.ndarray, " events"], Float[np.ndarray, " constraints"]]:
    """All events with links; their costs less those of leaving their cells without links; and the latter."""
    layout, kinds = tracked.tracker.layout, tracked.tracker.base_energy.kinds
    unlinked, parts = np.full(2 * len(layout), PINNED_COST), []
    for kind, owner, linked, costs in price_events(tracked.tracker, layout.sources):
        total = sum(costs.values(), np.zeros(len(owner)))
        if kind.link_count:
            parts.append(Events.from_kind(kind, kinds, owner, linked, total))
        else:
            unlinked[owner + len(layout) * (kind.side == "incoming")] = total
    events = Events.concatenate(parts or [tracked.selected])
    covered, is_distinct = get_constraints(events, len(layout))
    return events, events.probability - unlinked[covered].sum(axis=0, where=is_distinct), unlinked


def solve_exactly(tracked: Tracked, solver: ExactSolver) -> Tracked:
    """The movie with the events of lowest total cost selected, and with the gap of the rounded ones recorded."""
    (events, costs, _), count = get_relative_costs(tracked), len(tracked.tracker.layout)
    keys = [
        np.vstack([each.kind, np.sort(get_constraints(each, count)[0], axis=0)])
        for each in (events, tracked.selected)
    ]
    is_rounded = pd.MultiIndex.from_arrays(keys[0]).isin(pd.MultiIndex.from_arrays(keys[1]))
    useful = np.flatnonzero(costs < 0)
    covered, is_distinct = get_constraints(events.select(useful), count)
    matrix = coo_array(
        (np.ones(is_distinct.sum()), (covered[is_distinct], np.nonzero(is_distinct)[1])),
        shape=(2 * count, len(useful)),
    )
    best = useful[solver.solve_program(costs[useful], matrix.tocsr(), min_coverage=0)]
    return dataclasses.replace(
        tracked,
        selected=events.select(best),
        optimality_gap=float(costs[is_rounded].sum() - costs[best].sum()),
    )


def explain_cell(tracked: Tracked, cell: int, ids: Cells) -> pd.DataFrame:
    """For each candidate parent of `cell`, the costs by term of its likeliest event. `ids` are by cell."""
    departures, links = tracked.tracker.state.beliefs.departures, tracked.links.add_appearances(len(ids))
    ids, names = (
        np.append(ids, -1),
        [name for name, _, term in tracked.tracker.base_energy.items() if term.linear],
    )
    # The row of "no parent" costs nothing if no link enters the cell.
    rows = [{"source": -1, "kind": "appear", "sister": -1, "belief": -1.0, **dict.fromkeys(names, 0.0)}]
    for kind, owner, linked, costs in price_events(
        tracked.tracker, np.flatnonzero((np.asarray(departures.candidates) == cell).any(axis=0))
    ):
        is_outgoing = kind.side == "outgoing"
        beliefs = np.asarray(departures.single if kind.link_count == 1 else departures.multiple)
        for event in np.flatnonzero((linked == cell).any(axis=0) if is_outgoing else owner == cell):
            others = linked[:, event]
            targets = others if is_outgoing else [cell]
            for source in [owner[event]] if is_outgoing else others if len(others) else [-1]:
                belief = min(
                    beliefs[np.asarray(departures.target[:, source]) == each, source].sum()
                    for each in targets
                )
                row = {
                    "source": source,
                    "kind": kind.name,
                    "sister": ids[next((each for each in targets if each != cell), -1)],
                }
                rows.append(row | {"belief": round(belief, 4)} | {name: costs[name][event] for name in names})
    table = pd.DataFrame(rows)
    table = table.assign(total=table[names].sum(axis=1), is_move=table["kind"] == "move")
    table = table.sort_values(["belief", "is_move", "total"], ascending=[False, False, True]).drop_duplicates(
        "source"
    )
    probability = pd.Series(links.probability[links.target == cell], links.source[links.target == cell])
    table = table.assign(
        parent=ids[table["source"]], probability=table["source"].map(probability).fillna(0.0)
    )
    table = table.sort_values(["probability", "total"], ascending=[False, True], ignore_index=True)
    return table[["parent", "kind", "sister", *names, "total", "probability"]]
