"""Variants of an energy scored on several movies: ablations, sweeps of weights, and the standard benchmark."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jaxtrack import simulate
from jaxtrack.energy.defaults import default_energy
from jaxtrack.energy.term import Energy, Term
from jaxtrack.errors import InputError
from jaxtrack.lineage.numbering import child_counts, parent_rows
from jaxtrack.lineage.scores import score
from jaxtrack.lineage.table import positions, rows_by_movie
from jaxtrack.lineage.variants import VariantScores
from jaxtrack.solver.gradients import solve
from jaxtrack.tracking.result import Result
from jaxtrack.tracking.tables import MAX_GAP, track
from jaxtrack.tracking.whole_problems import problems, to_table

type Movies = Mapping[str, pd.DataFrame] | Iterable[pd.DataFrame] | pd.DataFrame


def _name_movies(movies: Movies) -> dict[str, pd.DataFrame]:
    """One table for each movie. A table of several is split."""
    tables: Any = [movies] if isinstance(movies, pd.DataFrame) else movies
    named: dict[str, pd.DataFrame] = {}
    for name, table in tables.items() if isinstance(tables, Mapping) else enumerate(tables):
        parts = rows_by_movie(table)
        named |= {
            f"{name}/{index}" if len(parts) > 1 else str(name): table.iloc[rows]
            for index, rows in enumerate(parts)
        }
    if not named:
        raise InputError("`movies` is empty; pass at least one table with `id` and `parent`")
    return named


def _has_divisions(truth: pd.DataFrame) -> bool:
    return bool((child_counts(parent_rows(truth)) > 1).any())


def _track_reference(name: str, truth: pd.DataFrame, energy: Energy) -> Result:
    try:
        return track(truth, energy=energy, divisions=_has_divisions(truth), repair=False)
    except InputError as error:
        raise InputError(f"movie {name}: {error}") from error


def _score_by_tracking(movies: dict[str, pd.DataFrame], energies: Mapping[str, Energy]) -> VariantScores:
    return VariantScores.from_scores(
        {
            (variant, name): score(_track_reference(name, truth, energy).table, truth)
            for variant, energy in energies.items()
            for name, truth in movies.items()
        }
    )


def _score_by_solving(
    movies: dict[str, pd.DataFrame], energy: Energy, variants: Mapping[str, Mapping[str, float]]
) -> VariantScores:
    results = {name: _track_reference(name, truth, energy) for name, truth in movies.items()}
    groups: dict[tuple[int, bool], list[str]] = {}
    for name, truth in movies.items():
        groups.setdefault((positions(truth).shape[1], _has_divisions(truth)), []).append(name)
    scores = {}
    for (_, divisions), names in groups.items():
        shared = problems(
            [results[name] for name in names], divisions=divisions, max_gap=MAX_GAP, kinds=energy.kinds
        )
        for name, problem in zip(names, shared, strict=True):
            for variant, weights in variants.items():
                solution = solve(results[name].energy.weighted(**weights), problem)
                scores[variant, name] = score(to_table(results[name], problem, solution), movies[name])
    return VariantScores.from_scores(scores)


def ablate(
    movies: Movies,
    energy: Energy | Term | None = None,
    *,
    weights: Mapping[str, Sequence[float]] | None = None,
    retrack: bool = False,
) -> VariantScores:
    """Score an energy on several movies with each term removed in turn, or with other weights.

    Each movie is tracked once. Every variant is then solved on that run's candidates, context and calibration,
    with one compilation for all movies of one dimension. Cells may divide if they do in the movie's reference,
    and nothing is repaired.

    Args:
        movies: Tables with their reference `id` and `parent`, as a list or by name.
        energy: The baseline; by default `default_energy()`.
        weights: For terms by name, the weights to try, one change at a time. By default, 0 for every term.
        retrack: Run all of `track` for each variant. It is slower, and lets the other terms recalibrate; without
            it, the context still reflects the full energy, which can hide the loss of a term.
    """
    baseline = default_energy() if energy is None else 1.0 * energy
    weights = {name: [0.0] for name in baseline.names} if weights is None else weights
    variants: dict[str, dict[str, float]] = {"baseline": {}}
    for name, values in weights.items():
        variants |= {
            f"{name} = {value:g}" if value else f"without {name}": {name: float(value)} for value in values
        }
    energies = {variant: baseline.weighted(**changes) for variant, changes in variants.items()}
    tables = _name_movies(movies)
    return _score_by_tracking(tables, energies) if retrack else _score_by_solving(tables, baseline, variants)


def load_benchmark_movies() -> dict[str, pd.DataFrame]:
    """Six simulated movies and, if `JAXTRACK_DATA` is set, the reference lineages in its `lineages` directory."""
    movies: dict[str, pd.DataFrame] = {}
    for seed in (101, 102):
        movies |= {
            f"colony {seed}": simulate.colony(frames=30, cells=150, intensity=True, seed=seed),
            f"tissue {seed}": simulate.tissue(frames=8, cells=150, intensity=True, seed=seed),
            f"nuclei {seed}": simulate.nuclei(frames=25, cells=150, speed=5.0, intensity=True, seed=seed),
        }
    if directory := os.environ.get("JAXTRACK_DATA"):
        tables = {path.stem: pd.read_csv(path) for path in sorted(Path(directory).glob("lineages/*.csv"))}
        movies |= {name: table for name, table in tables.items() if "parent" in table}
    return movies


def benchmark(energy: Energy | Term, movies: Movies | None = None) -> VariantScores:
    """Track movies with `energy` and with the default energy, and score both.

    Args:
        energy: The energy to judge, such as `default_energy() + MyTerm()`.
        movies: Tables with their reference `id` and `parent`. By default the standard benchmark: two simulated
            colonies, tissues and fields of nuclei, and the real movies in `$JAXTRACK_DATA/lineages` if that is set.
    """
    tables = _name_movies(load_benchmark_movies() if movies is None else movies)
    return _score_by_tracking(tables, {"default": default_energy(), "energy": 1.0 * energy})
