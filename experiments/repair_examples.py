"""Training examples for the repair network: a segmentation, its first tracking, and its true errors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from repair_movies import DATA, create_chromatin_movie, create_training_movie, load_cached

import jaxtrack as jt
from jaxtrack.lineage.numbering import parent_rows

MOVIE_COUNT, CHROMATIN_COUNT = 660, 150
"""The last `CHROMATIN_COUNT` movies are of labelled chromatin."""
TABLE_COUNT = 48
LINEAGES = ("worm", "ascidian", "myoblasts", "yeast", "worm")
"""Prefixes of the curated tables whose licence allows training. `bacteria` and `migration` are held out."""


@dataclass
class Example:
    cells: pd.DataFrame
    parent: np.ndarray  # for each row of `cells`, by `jt.track`
    reference: pd.DataFrame
    host: np.ndarray  # for each row of `reference`, the row of `cells` that holds it, or -1
    part_of: np.ndarray  # for each row of `cells` that is a fragment, its cell's host; else -1
    masks: np.ndarray | None = None
    images: np.ndarray | None = None


def find_true_errors(movie, cells):
    """`host` and `part_of` of an `Example`, from the overlaps of the masks with the reference's."""
    pairs = []
    for frame, (truth, mask) in enumerate(zip(movie.labels, movie.masks, strict=True)):
        is_shared = (truth > 0) & (mask > 0)
        codes, overlap = np.unique(
            truth[is_shared].astype(np.int64) << 16 | mask[is_shared], return_counts=True
        )
        cell, label = codes >> 16, codes & 0xFFFF
        of_cell, of_mask = (
            overlap / np.bincount(truth.ravel())[cell],
            overlap / np.bincount(mask.ravel())[label],
        )
        columns = {"frame": frame, "cell": cell, "label": label, "of_cell": of_cell, "of_mask": of_mask}
        pairs.append(pd.DataFrame(columns))
    pairs = pd.concat(pairs, ignore_index=True)
    for name, table in (("cell", movie.reference), ("label", cells)):
        index = pd.MultiIndex.from_frame(table[["frame", "label"]])
        pairs[name] = index.get_indexer(pd.MultiIndex.from_frame(pairs[["frame", name]]))
    held = pairs.query("of_cell > 0.4 or of_mask > 0.5")
    held = held.assign(score=held["of_cell"] * (0.5 + held["of_mask"])).sort_values("score")
    host, part_of = np.full(len(movie.reference), -1), np.full(len(cells), -1)
    host[held["cell"]] = held["label"]
    inside = pairs.query("of_mask > 0.4").sort_values("of_mask")
    part_of[inside["label"]] = host[inside["cell"]]
    part_of[host[host >= 0]] = -1
    return host, part_of


def _track_rows(cells, **options):
    return parent_rows(jt.track(cells, repair=False, **options).table)


def create_movie_example(seed):
    movie = (create_training_movie if seed < MOVIE_COUNT - CHROMATIN_COUNT else create_chromatin_movie)(seed)
    cells = pd.DataFrame(jt.read(movie.masks, images=movie.images).to_dict("series"))
    truth = movie.reference, *find_true_errors(movie, cells)
    if seed % 5 and (seed % 2 or movie.reference["frame"].max() >= 24):
        return Example(cells, _track_rows(cells), *truth, movie.masks, movie.images)
    names = ["id", "frame", "x", "y", "z", "area", "volume", "length", "width", "angle", "mean_intensity"]
    cells = cells.filter(names[: [11, 7, 10, 7, 5][seed // 5 % 5]])
    return Example(cells, _track_rows(cells), *truth)


def create_table_example(seed):
    """A curated or simulated table at a random frame step, clean or with independent errors."""
    rng = np.random.default_rng([2, seed])
    prefix, options = [*LINEAGES, "tissue", "nuclei", "colony"][seed % 8], {}
    if prefix == "tissue":
        table = jt.simulate.tissue(frames=8, shift=rng.uniform(0, 1), turn=rng.uniform(0, 10), seed=seed)
    elif prefix == "nuclei":
        table = jt.simulate.nuclei(frames=30, cells=120, speed=rng.uniform(2, 7), seed=seed)
    elif prefix == "colony":
        table = jt.simulate.colony(frames=30, cells=200, growth_rate=0.08, seed=seed)
    else:
        paths = sorted((DATA / "lineages").glob(f"{prefix}*.csv"))
        table = pd.read_csv(rng.choice([path for path in paths if "noisy" not in path.name]))
        options = {"divisions": prefix != "yeast"}
    table = jt.lineage.subsample(table, int(rng.choice([1, 1, 2, 3])))
    start = rng.choice(table["frame"]) // 2
    frame_count = max(np.searchsorted(table["frame"].value_counts().sort_index()[start:].cumsum(), 4000), 4)
    reference = jt.lineage.keep_rows(table, table["frame"].between(start, start + frame_count))
    cells = reference
    if seed // 8 % 2:
        missed, false, jitter = rng.uniform(0, [0.04, 0.04, 0.06])
        cells = jt.simulate.mistakes(reference, missed=missed, false=false, jitter=jitter, seed=seed)
    host = pd.Index(cells["id"]).get_indexer(reference["id"])
    cells = cells.filter(["id", "frame", "x", "y", "z", "area", "volume", "length", "width", "angle"])
    return Example(cells, _track_rows(cells, **options), reference, host, np.full(len(cells), -1))


def load_example(index):
    if index < TABLE_COUNT:
        return load_cached(f"table_{index}", lambda: create_table_example(index))
    return load_cached(f"movie_{index - TABLE_COUNT}", lambda: create_movie_example(index - TABLE_COUNT))
