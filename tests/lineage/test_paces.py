import numpy as np

import jaxtrack as jt
from jaxtrack.lineage.paces import paces_around


def test_a_link_has_no_say_in_its_own_pace():
    cells, frames = 400, 9
    parent = np.maximum(np.arange(cells * frames) - cells, -1)
    moment, sure = np.arange(len(parent)) // cells, np.ones(len(parent))
    surplus = np.random.default_rng(0).normal(0, 0.2, len(parent))
    source, changed = 4 * cells, surplus.copy()
    changed[source] += 0.5
    before, after = np.subtract(
        *(paces_around(parent, moment, each, sure, 0.2, 1) for each in (changed, surplus))
    )
    assert abs(before[source]) < 0.002 and abs(after[source + cells]) < 0.002
    assert before[source + cells] > 0.05 and after[source] > 0.05


def test_ancestors_and_descendants_tell_an_inherited_pace_despite_blanks():
    truth = jt.simulate.colony(frames=30, cells=150, rate_spread=0.3, seed=1)
    truth.loc[truth.index[::37], "area"] = np.nan
    cells = jt.lineage.fit_growth(truth).cells
    paces = cells[["pace_before", "pace_after"]]
    assert "parent" not in cells and np.isfinite(paces).all(axis=None)
    assert (paces.corrwith(truth["true_growth_rate"]) > 0.7).all()
