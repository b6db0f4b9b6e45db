"""Pictures of the energy, the annealing, and how sure the result is."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from jaxtrack.errors import InputError
from jaxtrack.lineage.families import values
from jaxtrack.plot import style

if TYPE_CHECKING:
    from jaxtrack.core.problem import Problem
    from jaxtrack.energy.term import Energy
    from jaxtrack.solver.annealer import Solution

MOST_LINKS = 400


def energies(by_term: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """A line for each term of `result.energies`, over the frame pairs.

    The six that vary most are named; the others are summed, and the total is black.

    Args:
        by_term: `result.energies`.
        ax: The axes to draw on; by default those of a new figure.
    """
    terms = by_term.select_dtypes("number").drop(columns=["frame", "movie", "condition"], errors="ignore")
    if terms.empty:
        raise InputError("there are no energies to draw: the movie has no pair of frames")
    named = terms.std(ddof=0).sort_values(ascending=False, kind="stable").index[: len(style.COLOURS) - 1]
    plain_index = terms.index.nlevels == 1 and terms.index.is_unique
    steps = terms.index if plain_index else np.arange(len(terms))
    ax, shown = style.axes(ax), []
    for name, colour, marker in zip(named, style.COLOURS, "os^vDP", strict=False):
        every = len(terms) // 15 + 1
        look: dict[str, Any] = {"color": colour, "marker": marker, "markevery": every, "ms": 4, "lw": 1.2}
        shown += ax.plot(steps, terms[name], label=style.plain(name), **look)
    if len(named) < terms.shape[1]:
        shown += ax.plot(
            steps, terms.drop(columns=named).sum(axis=1), "--", color=style.GREY, label="other terms"
        )
    shown += ax.plot(steps, terms.sum(axis=1), color=style.BLACK, lw=2, label="total")
    style.key(ax, shown)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set(xlabel=style.plain((plain_index and terms.index.name) or "frame pair"), ylabel="energy (nats)")
    return ax


def annealing(
    energy: "Energy", problem: "Problem", solutions: Sequence["Solution"], *, ax: Axes | None = None
) -> Axes:
    """The energy by term after each step of an annealing, less each term's value after the last.

    Args:
        problem: The problem that was annealed.
        solutions: The solution after each step.
        ax: The axes to draw on; by default those of a new figure.
    """
    import equinox as eqx

    split = eqx.filter_jit(type(energy).by_term)
    rows = [{name: float(part) for name, part in split(energy, problem, s.state).items()} for s in solutions]
    by_term = pd.DataFrame(rows)
    ax = energies(by_term - by_term.iloc[-1], ax=ax)
    ax.set_ylabel("energy less its last value (nats)")
    _temperatures(ax, solutions)
    return ax


def assignments(problem: "Problem", solutions: Sequence["Solution"], *, ax: Axes | None = None) -> Axes:
    """The probability of each link after each step of an annealing; of many, the 400 that change most.

    Args:
        problem: The problem that was annealed.
        solutions: The solution after each step.
        ax: The axes to draw on; by default those of a new figure.
    """
    history = np.stack([np.asarray(problem.linked(each.assignments)) for each in solutions])
    change = np.ptp(history, axis=0) + history.max(axis=0) / 100
    history = history[:, np.argsort(-change)[: min(MOST_LINKS, int((change > 1e-4).sum()))]]
    ax, shown = style.axes(ax), []
    kept = history[-1] > 0.5
    for name, links, colour in (
        ("ends above 1/2", kept, style.BLUE),
        ("ends below 1/2", ~kept, style.ORANGE),
    ):
        ax.plot(history[:, links], color=colour, lw=style.line_width(history.shape[1]), alpha=0.6)
        shown.append(Line2D([], [], color=colour, label=name))
    style.key(ax, shown)
    ax.set(ylabel="probability of the link", ylim=(-0.02, 1.02))
    _temperatures(ax, solutions)
    return ax


def probabilities(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """A histogram of the probability that each detection's parent is right, on a logarithmic scale.

    Args:
        table: The tracked cells, a row for each detection.
        ax: The axes to draw on; by default those of a new figure.
    """
    probability = values(table, "probability")
    ax = style.axes(ax)
    ax.hist(
        probability[~np.isnan(probability)].clip(0, 1),
        bins=20,
        range=(0, 1),
        color=style.BLUE,
        log=True,
        rwidth=0.9,
    )
    ax.set(xlabel="probability that the parent is right", ylabel="detections", xlim=(0, 1))
    ax.set_ylim(bottom=0.6)
    return ax


def _temperatures(ax: Axes, solutions: Sequence["Solution"]) -> None:
    ticks = range(0, len(solutions), len(solutions) // 8 + 1)
    ax.set_xticks(ticks, [f"{tick}\n{float(solutions[tick].state.temperature):.2g}" for tick in ticks])
    ax.set_xlabel("step, and its temperature")
