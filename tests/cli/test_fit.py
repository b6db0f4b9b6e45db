"""`jaxtrack fit`, with the optimisation replaced by one evaluation of the new term."""

from pathlib import Path

import numpy as np
import pytest

import jaxtrack as jt


@pytest.fixture
def truth(run_command, drifting, monkeypatch):
    def evaluate_last_term(energy, tables, **options):
        cell = {name: np.asarray(tables[0][name].iloc[0]) for name in energy.terms[-1].columns}
        assert energy.terms[-1].move(cell, cell) == 0
        return energy

    monkeypatch.setattr(jt, "fit", evaluate_last_term)
    table = drifting().assign(parent=lambda table: (table["id"] - 20).clip(-1), name="text")
    table = table.assign(embedding=list(np.ones((80, 3))), ragged=[np.ones(1 + row % 2) for row in range(80)])
    jt.write(table, "truth.parquet")


def test_vector_feature_gets_its_length(run_command, truth):
    assert run_command("fit truth.parquet -o cells.model --feature embedding --feature cell")[0] == 0
    assert jt.load("cells.model")["Neural"].lengths == (("embedding", 3), ("cell", 1))


@pytest.mark.parametrize(
    ("feature", "message"), [("name", "'text'"), ("ragged", "[1, 2]"), ("embeding", "'embedding'")]
)
def test_unusable_feature_is_named(run_command, truth, feature, message):
    status, _, errors = run_command(f"fit truth.parquet -o cells.model --feature {feature}")
    assert status == 1 and message in errors


def test_model_does_not_replace_an_annotation(run_command, truth):
    Path("other.csv").write_text("annotation")
    assert run_command("fit -o other.csv truth.parquet --feature cell")[0] == 1
    assert Path("other.csv").read_text() == "annotation"


def test_neural_term_refuses_vectors_of_another_length():
    cell = {"embedding": np.ones(4)}
    with pytest.raises(jt.InputError, match="'embedding' has 4 values in a row, but the term Neural has 3"):
        jt.energy.Neural({"embedding": 3}).move(cell, cell)
