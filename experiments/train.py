"""Retrain the default energy's network, from the simulators and the openly licensed movies.

    python experiments/train.py             writes jaxtrack/energy/learned.npz
    python experiments/train.py --left-out  writes a network without each fold of real movies, to experiments/output

Nothing from the meristems or the epidermis is used: their sources state no licence.
"""

import argparse
from pathlib import Path

import cases
import equinox as eqx
import numpy as np

import jaxtrack as jt
from jaxtrack.core.movie import FREE
from jaxtrack.energy import Learned
from jaxtrack.solver.training import get_trainable_mask, train
from jaxtrack.tracking.annotations import build_examples
from jaxtrack.tracking.methods import Run
from jaxtrack.tracking.tables import start_tracker

FOLDS = (("bacteria", "myoblasts"), ("worm", "yeast"), ("ascidian", "migration"))
SHAPES, SIZES = ["length", "width", "angle"], ["area", "volume"]
REAL = [  # movie, frame step, columns left out, share of detections spoilt
    *(("bacteria", step, [], 0) for step in (2, 3, 4)),
    *(
        ("bacteria", 1, SHAPES + SIZES, 0),
        ("bacteria", 2, SHAPES, 0),
        ("bacteria", 1, SHAPES, 0.03),
        ("bacteria", 2, [], 0.04),
    ),
    *(
        ("worm_a", 4, [], 0),
        ("worm_b", 3, [], 0),
        ("worm_c", 5, [], 0),
        ("worm_d", 4, SIZES, 0),
        ("worm_b", 4, [], 0.03),
    ),
    *(
        ("ascidian_02", 8, [], 0),
        ("ascidian_04", 6, SIZES, 0),
        ("ascidian_07", 8, SIZES, 0),
        ("ascidian_04", 4, [], 0.04),
    ),
    *(
        ("myoblasts", 12, [], 0),
        ("myoblasts", 19, [], 0),
        ("myoblasts", 27, [], 0),
        ("myoblasts", 17, [], 0.03),
    ),
    *(("yeast_04", 1, [], 0), ("yeast_05", 1, [], 0), ("yeast_05", 2, [], 0), ("yeast_08", 3, [], 0)),
    *(("migration", step, SHAPES + SIZES if step % 2 else [], 0) for step in (2, 3, 4, 5)),
]
MOVIES_SIMULATED = 64
UNTEMPERED = jt.default_energy().without("Tempering")  # The network would learn to undo it.


def spoilt(truth, share, rng):
    if not share:
        return truth
    missed, false, merged, split = share * rng.uniform(0, [1.5, 1, 0.3, 0.3])
    return jt.simulate.mistakes(
        truth,
        missed=missed,
        false=false,
        merged=merged,
        split=split,
        jitter=rng.uniform(0, 0.05),
        seed=int(rng.integers(1e6)),
    )


def blurred(truth, rng):
    """As a rougher segmenter would measure the cells."""
    truth, noise = truth.copy(), rng.choice([0, 0.05, 0.12, 0.2])
    for column in truth.columns.intersection(["area", "volume", "length", "width"]):
        truth[column] *= rng.lognormal(0, noise / (1 + (column in SHAPES)), len(truth))
    if "angle" in truth:
        truth["angle"] += rng.normal(0, 2 * noise, len(truth))
    return truth


def epithelium(rng, seed):
    """A flat tissue whose cells jostle, and often leave it; the smaller, the likelier."""
    truth = jt.simulate.tissue(frames=10, cells=300, growth_rate=rng.uniform(0.04, 0.1), seed=seed)
    truth = truth.drop(columns="z").rename(columns={"volume": "area"})
    small = (truth.area.median() / truth.area) ** rng.uniform(0, 2)
    gone = rng.random(len(truth)) < rng.uniform(0.03, 0.1) * small.to_numpy()
    parent = jt.lineage.numbering.parent_rows(truth)
    kept = ~gone[jt.lineage.numbering.roots(np.where(gone, -1, parent))] | gone & ~gone[parent]
    for _ in range(truth.frame.max()):
        kept &= (parent < 0) | kept[parent]
    truth = truth[kept].reset_index(drop=True)
    return jt.simulate.mistakes(truth, jitter=rng.uniform(0.07, 0.14), seed=seed)


def simulated(seed):
    rng = np.random.default_rng(seed)
    if seed % 16 == 8:
        truth = jt.simulate.mother_machine(frames=30, growth_rate=rng.uniform(0.06, 0.2), seed=seed)
    elif seed % 8 == 0:
        truth = jt.lineage.subsample(jt.simulate.colony(rate_spread=0.1, seed=seed), int(rng.integers(1, 4)))
    elif seed % 8 in (2, 5):
        truth = epithelium(rng, seed)
    elif seed % 8 == 1:
        truth = jt.lineage.subsample(
            jt.simulate.tissue(frames=36, cells=150, growth_rate=0.06, seed=seed), int(rng.integers(2, 6))
        )
    else:
        step = int(rng.integers(1, 4))
        truth = jt.simulate.nuclei(
            frames=20 * step,
            cells=200,
            dim=2 + (seed % 8 == 3),
            divisions=seed % 16 != 4,
            speed=np.exp(rng.uniform(np.log(2), np.log(7))) / step**0.6,
            cycle=step * rng.uniform(10, 50),
            death=np.exp(rng.uniform(np.log(0.001), np.log(0.06))) / step,
            seed=seed,
        )
        truth = jt.lineage.subsample(truth, step)
    truth = blurred(spoilt(truth, rng.choice([0, 0, 0.01, 0.04]), rng), rng)
    return truth.drop(columns=[[], SHAPES, SHAPES + SIZES][rng.integers(3)], errors="ignore")


def windows(truth, divisions=True):
    """Examples as the network meets them in use: once the rest of the energy has settled."""
    tracker, pins = start_tracker(
        cases.detections(truth), UNTEMPERED, jt.PassConfig(), None, divisions, 3, "thin-plate"
    )
    parent = jt.lineage.numbering.parent_rows(truth)
    # The solver has no way to express more than two daughters, which a long frame step can give.
    parent[(parent >= 0) & (np.bincount(parent + 1)[parent + 1] > 2)] = FREE
    run = Run(tracker)
    run.iterate_to_convergence(pins, finish=False)
    return list(build_examples(run.tracker, parent, np.full_like(parent, FREE)))


def gathered():
    """The windows of each training movie, by kind."""
    rng, movies = np.random.default_rng(0), []
    for movie, step, blank, share in REAL:
        truth = spoilt(cases.load(movie, step), share, rng).drop(columns=blank, errors="ignore")
        movies.append((cases.kind(movie), windows(truth, cases.divides(movie))))
    return movies + [("simulated", windows(simulated(seed))) for seed in range(MOVIES_SIMULATED)]


def trained(movies, steps):
    energy = UNTEMPERED.without("Learned") + Learned.untrained()
    # Every movie counts alike, whatever its length, and a real one four times.
    chances = np.array([(1 if kind == "simulated" else 4) / len(each) for kind, each in movies for _ in each])
    pool = [window for _, each in movies for window in each]
    mask = get_trainable_mask(energy, lambda term: isinstance(term, Learned))
    fitted = train(
        energy,
        pool,
        mask,
        steps=steps,
        learning_rate=0.08,
        decay=0.02,  # Trained harder, it does worse on the kinds of movie left out.
        checks=0,
        probabilities=chances / chances.sum(),
    )
    return fitted["Learned"].weights


def get_network_path(fold):
    if not fold:
        return Path(jt.energy.__file__).with_name("learned.npz")
    return cases.OUTPUT / f"learned_without_{'_'.join(fold)}.npz"


def left_out(kind):
    """The default energy with a network that never saw this kind of movie."""
    fold = next((each for each in FOLDS if kind in each), None)
    if fold is None:
        return jt.default_energy()
    path = get_network_path(fold)
    if not path.exists():
        raise SystemExit("run `python experiments/train.py --left-out` first")
    return eqx.tree_at(lambda energy: energy["Learned"], jt.default_energy(), Learned(dict(np.load(path))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--left-out", action="store_true")
    parser.add_argument("--steps", type=int, default=1500)
    options, movies = parser.parse_args(), gathered()
    cases.OUTPUT.mkdir(exist_ok=True)
    for fold in FOLDS if options.left_out else [()]:
        np.savez(
            get_network_path(fold), **trained([each for each in movies if each[0] not in fold], options.steps)
        )
        print(f"wrote {get_network_path(fold)}", flush=True)
