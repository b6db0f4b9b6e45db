"""Model files, and the files of the released version."""

import json
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt

RELEASED = Path(__file__).with_name("released")


class Channel(jt.Term):
    column: str = eqx.field(static=True)
    scale: jax.Array
    options: dict = eqx.field(default_factory=lambda: {"mode": "log", "bounds": (0, 1.5)})


class Network(jt.Term):
    network: eqx.nn.MLP

    def __init__(self, activation=jax.nn.relu, width=4, seed=0):
        self.network = eqx.nn.MLP(2, 1, width, 1, activation, key=jax.random.key(seed))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cells.model"


@pytest.mark.parametrize(
    "terms",
    [[Channel], [Channel("yfp", np.ones(()))], [Channel("rfp", np.ones(())), Channel("gfp", np.ones(()))]],
)
def test_instances_of_one_class_keep_their_fields(path, terms):
    energy = Channel("gfp", np.array(2.0)) + Channel("rfp", np.array(3.0), {"mode": "linear"})
    jt.save(energy, path)
    assert eqx.tree_equal(jt.load(path, terms), energy)


def test_built_in_terms_keep_their_static_fields(path):
    size = jt.energy.Size()
    size = jt.energy.Size(density=jt.energy.StudentT(size.density.mean, size.density.log_scale, freedom=9.0))
    jt.save(size + jt.energy.Neural({"gfp": 1}) + jt.energy.Neural({"embedding": 3}, width=5), path)
    loaded = jt.load(path)
    assert loaded["Size"].density.freedom == 9.0
    assert [term.lengths for term in loaded.terms[1:]] == [(("gfp", 1),), (("embedding", 3),)]


def test_each_network_finds_the_template_with_its_activation(path):
    energy = Network(jnp.tanh, seed=1) + Network(lambda x: 2 * x, seed=2)
    jt.save(energy, path)
    loaded = jt.load(path, [Network(lambda value: value + value), Network(jnp.tanh)])
    for before, after in zip(energy.terms, loaded.terms, strict=True):
        assert before.network(jnp.ones(2)) == after.network(jnp.ones(2))


@pytest.mark.parametrize(
    ("saved", "template", "message"),
    [
        ({"activation": jnp.tanh}, {}, "activation was saved as tanh"),
        ({"activation": lambda x: 2 * x}, {"activation": lambda x: 2 + x}, "activation"),
        ({}, {"width": 5}, "shape"),
    ],
)
def test_template_with_other_code_or_shapes_is_refused(path, saved, template, message):
    jt.save(jt.Energy([Network(**saved)]), path)
    with pytest.raises(jt.InputError, match=message):
        jt.load(path, [Network(**template)])


def test_format_1_takes_templates_in_order_and_refuses_too_few(path):
    parts = [{"class": name, "arguments": {}} for name in ("Channel", "Channel", "Bethe")]
    manifest = {"format": "jaxtrack model", "version": 1, "weights": [1, 1], "parts": parts}
    with path.open("wb") as file:
        np.savez(file, manifest=json.dumps(manifest), **{"0.scale": 2.0, "1.scale": 3.0})
    templates = [Channel(name, np.ones(()), {}) for name in ("gfp", "rfp")]
    assert [(each.column, each.scale) for each in jt.load(path, templates).terms] == [("gfp", 2), ("rfp", 3)]
    with pytest.raises(jt.InputError, match="supply 2 instances"):
        jt.load(path, templates[:1])


def test_released_result_keeps_its_links():
    stored, table = pd.read_csv(RELEASED / "result.csv"), jt.read(RELEASED / "result.csv")
    pd.testing.assert_frame_equal(
        table[["id", "parent", "track", "probability"]], stored[["id", "parent", "track", "probability"]]
    )


def test_released_model_and_pins_still_track(tmp_path):
    stored, energy = jt.read(RELEASED / "result.csv"), jt.load(RELEASED / "default.model")
    assert len(energy.terms) == 20 and energy.weights[energy.names.index("Width")] == 0.6
    jt.save(energy, tmp_path / "again.model")
    energy = jt.load(tmp_path / "again.model")
    pins = jt.io.read_plain(RELEASED / "pins.csv")
    table = jt.track(stored[["id", "frame", "x", "y", "area"]], energy=energy, pins=pins).table
    parent = table.set_index("id")["parent"]
    link, forbidden, orphan, mother, _ = pins.itertuples()
    assert parent[link.id] == link.parent and parent[forbidden.id] != forbidden.parent
    assert parent[orphan.id] == -1 and (parent == mother.id).sum() == 2
    assert (table["parent"] == stored["parent"]).mean() > 0.95
