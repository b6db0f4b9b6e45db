import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtrack as jt
from jaxtrack.core.movie import FREE
from jaxtrack.tracking.annotations import get_annotated_parents


class Brightness(jt.Term):
    scale: jax.Array
    weight: float = 1.0

    def move(self, cell, successor):
        return self.weight * (jnp.log(successor["intensity"] / cell["intensity"]) / self.scale) ** 2


def movie(seed):
    truth = jt.simulate.nuclei(frames=12, cells=80, speed=8, intensity=True, seed=seed)
    return truth[["id", "frame", "x", "y", "intensity", "parent", "lineage"]]


def wrong(energy, truth):
    return jt.score(jt.track(truth.drop(columns=["parent", "lineage"]), energy=energy), truth).wrong


@pytest.mark.slow
def test_a_badly_set_scale_is_mended_from_a_few_lineages():
    base = jt.default_energy()
    bad, seen, unseen = base + Brightness(jnp.array(0.003)), movie(0), movie(1)
    fitted = jt.fit(bad, seen.assign(parent=seen.parent.where(seen.lineage <= 25)), steps=120)
    assert abs(fitted["Brightness"].scale) > 0.03
    assert fitted["Brightness"].weight == 1.0
    assert wrong(fitted, unseen) <= wrong(bad.weighted(Brightness=0.0), unseen) < wrong(bad, unseen)
    # Steps far too long wreck the term, so they must be thrown away.
    wrecked = jt.fit(fitted, seen, steps=3, learning_rate=50.0)
    assert wrecked["Brightness"].scale == pytest.approx(fitted["Brightness"].scale, rel=1e-5)


def test_parentless_rows_are_unannotated_when_there_are_many():
    truth = movie(0)
    later = (truth.frame > 0).to_numpy()
    assert (get_annotated_parents(truth)[later & (truth.parent == -1)] == -1).all()
    few = truth.assign(parent=truth.parent.where(truth.lineage <= 5, -1))
    assert (get_annotated_parents(few)[few.parent == -1] == FREE).all()


def test_three_daughters_and_no_links_are_named():
    truth = movie(0)
    triple = truth.copy()
    triple.loc[triple.index[triple.frame == 1][:3], "parent"] = mother = truth.id[truth.frame == 0].iloc[0]
    with pytest.raises(jt.InputError, match=f"cell {mother} has . daughters"):
        jt.fit(jt.default_energy(), triple)
    with pytest.raises(jt.InputError, match="too few annotated links"):
        jt.fit(jt.default_energy(), truth.assign(parent=np.nan))


def test_a_model_comes_back_whole(tmp_path):
    energy = (
        jt.default_energy()
        + jt.energy.Neural({"a": 1, "b": 3}, 8, seed=4)
        + 0.5 * Brightness(jnp.array(0.3), 2.0)
    )
    energy = jax.tree.map(lambda leaf: leaf * 1.5 if hasattr(leaf, "shape") else leaf, energy)
    jt.save(energy.with_barrier(jt.energy.Bethe(weight=0.7)), tmp_path / "model")
    loaded = jt.load(tmp_path / "model", terms=[Brightness(jnp.array(9.0))])
    assert (loaded.names, loaded.weights, loaded.barrier.weight) == (energy.names, energy.weights, 0.7)
    for before, after in zip(jax.tree.leaves(energy.terms), jax.tree.leaves(loaded.terms), strict=True):
        np.testing.assert_array_equal(before, after)
    with pytest.raises(jt.InputError, match="Brightness"):
        jt.load(tmp_path / "model")


def test_other_files_and_later_versions_are_refused(tmp_path):
    (tmp_path / "text").write_text("frame,x,y")
    np.savez(tmp_path / "pickled.npz", manifest=np.array([{}], dtype=object))
    np.savez(tmp_path / "later.npz", manifest=json.dumps({"format": "jaxtrack model", "version": 99}))
    for name, cause in (
        ("text", "not a jaxtrack model"),
        ("pickled.npz", "not a jaxtrack model"),
        ("later.npz", "format 99"),
    ):
        with pytest.raises(jt.InputError, match=cause):
            jt.load(tmp_path / name)


def test_a_model_of_format_1_still_opens_and_tracks():
    energy = jt.load(Path(__file__).with_name("format_1.model"))
    assert energy.names[-1] == "Learned"
    assert energy.weights[energy.names.index("Width")] == 0.5
    truth = jt.simulate.nuclei(frames=6, cells=40, speed=2, seed=0)
    assert jt.score(jt.track(truth, energy=energy), truth).error < 0.02


def test_the_learned_term_helps_and_its_probabilities_are_honest():
    truth = jt.simulate.nuclei(frames=25, cells=200, speed=5, seed=1234)[["id", "frame", "x", "y", "parent"]]
    with_it, without = (
        jt.track(truth, energy=jt.default_energy().weighted(Learned=w)).table for w in (1.0, 0.0)
    )
    assert jt.score(with_it, truth).wrong < jt.score(without, truth).wrong
    right, chance = (with_it.parent == truth.parent)[truth.frame > 0], with_it.probability[truth.frame > 0]
    assert right[chance > 0.99].mean() > 0.99
    assert abs(chance.mean() - right.mean()) < 0.02


@pytest.mark.parametrize("method", ["joint", "pairwise", "sequential"])
def test_links_held_between_stages_keep_their_doubt(method):
    table = jt.track(movie(2), method=method).table
    linked = table[table.parent >= 0]
    assert (linked.probability < 0.9).mean() > 0.02
    assert (linked.probability + linked.runner_up_probability <= 1.001).all()


def test_the_baseline_keeps_a_cost_that_is_never_negative_from_cutting_tracks():
    truth = movie(3)
    energy = jt.default_energy() + Brightness(jnp.array(0.25))
    with_it, without = (jt.track(truth, energy=each) for each in (energy, energy.weighted(Brightness=0.0)))
    assert without.energy["Baseline"].reward.value == 0 < with_it.energy["Baseline"].reward.value
    assert jt.score(with_it, truth).wrong < 0.8 * jt.score(without, truth).wrong
    true = ((truth.parent < 0) & (truth.frame > 0)).sum()
    unbalanced = jt.track(truth, energy=energy.weighted(Baseline=0.0))
    assert with_it.counts()["orphans"] - true < (unbalanced.counts()["orphans"] - true) / 2
