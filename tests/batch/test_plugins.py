"""Users' terms from modules and entry points."""

import sys
from pathlib import Path

import pytest

import jaxtrack as jt
from jaxtrack import traces
from jaxtrack.batch.plugins import load_energy
from jaxtrack.batch.settings import Settings

SOURCE = """
import jaxtrack as jt
from jaxtrack.energy import Size
from lab_constants import COST

class Base(jt.Term):
    pass

class LinkCost(Base):
    cost: float = COST

    def move(self, cell, successor):
        return self.cost
"""


@pytest.fixture
def write_plugin(tmp_path, monkeypatch):
    """Write `lab_terms.py` and a module that it imports, and forget earlier imports as a new process would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget_modules():
        for name in ("lab_terms", "lab_constants"):
            sys.modules.pop(name, None)

    def write(cost=1.0, suffix=""):
        forget_modules()
        Path("lab_terms.py").write_text(SOURCE + suffix)
        Path("lab_constants.py").write_text(f"COST = {cost}")

    yield write
    forget_modules()


@pytest.mark.parametrize("name", ["lab_terms", "lab_terms.py"])
def test_classes_are_added_to_the_default_energy(write_plugin, name):
    write_plugin()
    assert load_energy(None, [name]).energy.names == [*jt.default_energy().names, "LinkCost"]


def test_declared_terms_keep_their_weights(write_plugin):
    write_plugin(suffix="TERMS = [0.5 * LinkCost(2.0), LinkCost(3.0)]")
    energy = load_energy(None, ["lab_terms"]).energy
    assert [(weight, term.cost) for _, weight, term in energy.items() if term.name == "LinkCost"] == [
        (0.5, 2),
        (1, 3),
    ]


def test_model_imports_only_named_or_installed_plugins(write_plugin):
    write_plugin(cost=4.0)
    model, saved = Path("cells.model"), load_energy(None, ["lab_terms"]).energy
    jt.save(saved, model)
    write_plugin(cost=1.0)
    with pytest.raises(jt.InputError, match=r"LinkCost.*--plugin"):
        load_energy(model, [])
    assert "lab_terms" not in sys.modules
    named = load_energy(model, ["lab_terms"]).energy

    Path("lab-1.0.dist-info").mkdir()
    Path("lab-1.0.dist-info/METADATA").write_text("Name: lab\nVersion: 1.0\n")
    Path("lab-1.0.dist-info/entry_points.txt").write_text("[jaxtrack.plugins]\nlab = lab_terms\n")
    for energy in (named, load_energy(model, []).energy):
        assert energy.names == saved.names and energy["LinkCost"].cost == 4
    assert load_energy(None, []).energy is None and load_energy(None, ["lab"]).energy["LinkCost"].cost == 1


def test_changed_plugin_reuses_no_result_and_no_trace(write_plugin, monkeypatch):
    monkeypatch.setattr(jt.tracking, "track", lambda cells, energy, **options: energy["LinkCost"].cost)
    monkeypatch.setattr(traces, "kept_in", lambda directory: pytest.fail("a stored trace could be stale"))
    write_plugin(cost=1.0)
    earlier = Settings({}, {}, plugins=("lab_terms",)).with_digest()
    write_plugin(cost=2.0)
    assert earlier.with_digest().digest != earlier.digest and earlier.with_digest().track_cells(None) == 2
    with pytest.raises(jt.InputError, match="restart any Dask workers"):
        earlier.track_cells(None)
