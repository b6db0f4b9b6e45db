"""`fit`: learn an energy from annotated lineages."""

import dataclasses
import operator
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtrack.core.movie import FREE
from jaxtrack.energy.neural import Neural
from jaxtrack.energy.parameters import Calibrated, list_calibrated, replace_calibrated
from jaxtrack.energy.term import Energy, Term
from jaxtrack.errors import InputError, unknown
from jaxtrack.lineage.table import rows_by_movie
from jaxtrack.pipeline.config import PassConfig
from jaxtrack.solver.training import Example, get_trainable_mask, train
from jaxtrack.tracking.annotations import build_examples, convert_to_cells, get_annotated_parents
from jaxtrack.tracking.layout import Cells
from jaxtrack.tracking.methods import Run
from jaxtrack.tracking.outputs import prepare_table
from jaxtrack.tracking.tables import MAX_GAP, start_tracker

HELD_OUT_SHARE = 0.25  # The share of the annotations on which the result is validated.


class TrainingMovie(NamedTuple):
    """One movie, with its annotated parents (by row) split into those to train on and those held out."""

    cells: pd.DataFrame
    training: Cells
    held_out: Cells
    divisions: bool

    def run_tracker(self, energy: Energy, is_pinned: bool = False) -> tuple[Run, Cells]:
        """The passes under `energy`, with the training annotation pinned or not, and each cell's parent."""
        tracker, pins = start_tracker(
            self.cells, energy, PassConfig(), None, self.divisions, MAX_GAP, "thin-plate"
        )
        if is_pinned:
            pins = dataclasses.replace(pins, parent=convert_to_cells(self.training, tracker.layout))
        run = Run(tracker)
        return run, run.iterate_to_convergence(pins).get_parents(len(tracker.layout))

    def evaluate_energy(self, energy: Energy) -> np.ndarray:
        """The wrong parents among those held out, and minus the log probability of the right ones."""
        run, parent = self.run_tracker(energy)
        truth = convert_to_cells(self.held_out, run.tracker.layout)
        probability = run.get_links().get_confidence(np.maximum(truth, -1))[0][truth != FREE]
        return np.array([np.sum((parent != truth)[truth != FREE]), -np.log(probability + 1e-5).sum()])

    def build_examples(self, energy: Energy) -> list[Example]:
        """Context and calibration come from the built-in terms, which a badly scaled new term cannot spoil."""
        added = [
            name for name, _, term in energy.items() if term.columns != () and "Distance" in energy.names
        ]
        tracker = self.run_tracker(energy.without(*added))[0].tracker
        calibrated = iter(tracker.energy.terms)
        terms = tuple(term if name in added else next(calibrated) for name, _, term in energy.items())
        tracker = tracker.with_energy(dataclasses.replace(energy, terms=terms), self.cells)
        return list(build_examples(tracker, self.training, self.held_out))


def _split_annotations(tables: Iterable[pd.DataFrame], divisions: bool, seed: int) -> list[TrainingMovie]:
    rng, movies = np.random.default_rng(seed), []
    for table in tables:
        cells = prepare_table(table)
        for rows in rows_by_movie(table):
            parent = get_annotated_parents(table.iloc[rows])
            # Sisters are held out together, since one of them reveals the other.
            is_held_out = (rng.random(len(rows)) < HELD_OUT_SHARE)[
                np.where(parent >= 0, parent, np.arange(len(rows)))
            ]
            if not divisions and np.bincount(parent[parent >= 0], minlength=1).max() > 1:
                raise InputError("divisions are switched off, but the annotation has some")
            if (parent >= 0).any():
                training, held_out = np.where(is_held_out, FREE, parent), np.where(is_held_out, parent, FREE)
                movies.append(TrainingMovie(cells.iloc[rows], training, held_out, divisions))
    if not (
        any((each.training >= 0).any() for each in movies)
        and any((each.held_out >= 0).any() for each in movies)
    ):
        raise InputError("too few annotated links to learn from and to check on; annotate 20 or more")
    return movies


def _fit_priors(energy: Energy, movies: list[TrainingMovie]) -> Energy:
    """Each calibrated parameter's prior moves to its mean over the movies, tracked with their annotation pinned."""
    found = [list_calibrated(movie.run_tracker(energy, is_pinned=True)[0].tracker.energy) for movie in movies]
    means = [
        Calibrated(np.mean([each.value for each in same], axis=0), same[0].spread, same[0].floor)
        for same in zip(*found, strict=True)
    ]
    return replace_calibrated(energy, means)


def _get_feature_length(tables: list[pd.DataFrame], name: str) -> int:
    """How many numbers the column `name` has in each row, which must be the same in all `tables`."""
    lengths = set()
    for table in tables:
        if name not in table:
            raise unknown("column", name, table.columns)
        if pd.api.types.is_numeric_dtype(table[name]):
            lengths.add(1)
            continue
        for value in table[name].dropna():
            if np.asarray(value).dtype.kind not in "biuf":
                raise InputError(f"column {name!r} holds {str(value)[:40]!r}, not a number or a vector")
            lengths.add(np.size(value))
    if len(lengths) != 1:
        raise InputError(f"column {name!r} must have one length in all rows, but has {sorted(lengths)}")
    return lengths.pop()


def resize_neural_terms(energy: Energy, tables: list[pd.DataFrame], seed: int = 0) -> Energy:
    """`energy` with each untrained `Neural` term rebuilt for the lengths of its columns in `tables`, if they differ."""

    def resize_term(term: Term) -> Term:
        if type(term) is not Neural or np.any(term.network.layers[-1].weight):
            return term
        lengths = {name: _get_feature_length(tables, name) for name in term.columns}
        return term if lengths == dict(term.lengths) else Neural(lengths, term.network.width_size, seed)

    terms = tuple(map(resize_term, energy.terms))
    return energy if all(map(operator.is_, terms, energy.terms)) else dataclasses.replace(energy, terms=terms)


def fit(
    energy: Energy,
    tables: Iterable[pd.DataFrame] | pd.DataFrame,
    *,
    divisions: bool = True,
    steps: int = 200,
    learning_rate: float = 0.1,
    seed: int = 0,
) -> Energy:
    """Learn the energy's array fields with Optax, and the priors of its `Calibrated` ones.

    A quarter of the annotations is set aside. The fitted energy is returned only if, tracking from scratch,
    it gets no more of those wrong than `energy` does; otherwise `energy` itself comes back.

    Args:
        energy: where to start, such as `default_energy() + MyTerm(...)`.
        tables: all the detections of each movie, with `id` and `parent`. A blank `parent` is not annotated.
            -1 says "no parent", unless over 15% of the rows have it; then it too is not annotated.
        divisions: whether cells may divide.
        steps, learning_rate: for Adam. At 0.1, a step changes a number by up to a tenth of itself.
        seed: picks what is set aside, and the order of the steps.
    """
    if steps < 1:
        raise InputError(f"steps must be 1 or more, not {steps}")
    movies = _split_annotations([tables] if isinstance(tables, pd.DataFrame) else tables, divisions, seed)
    energy = resize_neural_terms(energy, [each.cells for each in movies], seed)
    link_count = sum((each.training >= 0).sum() for each in movies)
    mask = get_trainable_mask(energy, lambda term: link_count >= term.min_training_links)
    windows = [each for movie in movies for each in movie.build_examples(energy)]
    trained = train(energy, windows, mask, steps=steps, learning_rate=learning_rate, seed=seed)
    options = [energy] if trained is energy else [energy, trained]
    if list_calibrated(energy):
        options.append(_fit_priors(trained, movies))
    scores = np.array([sum(movie.evaluate_energy(option) for movie in movies) for option in options])
    return options[int(np.argmin(np.where(scores[:, 0] <= scores[0, 0], scores[:, 1], np.inf)))]
