import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from jaxtrack import InputError, lineage, plot, simulate


@pytest.fixture(scope="module")
def colony():
    table = simulate.colony(frames=8, cells=12, intensity=True)
    return table.assign(probability=np.where(table.id == table.id.max(), 0.4, 1.0))


@pytest.fixture
def ax():
    return Figure().add_subplot()


def strokes(ax, label=None):
    """The separate segments on the axes, as (x0, y0, x1, y1)."""
    lines = [line.get_xydata() for line in ax.lines if label in (None, line.get_label())]
    broken = [line for line in lines if len(line) and np.isnan(line[-1]).all()]
    return {tuple(stroke[:4]) for line in broken for stroke in line.reshape(-1, 6)}


def link_ends(table):
    joined = table.merge(table, left_on="parent", right_on="id", suffixes=("", "0"))
    return joined, set(joined[["x0", "y0", "x", "y"]].itertuples(index=False, name=None))


PICTURES = {
    "links": lambda table, **ax: plot.links(table, 7, image=np.eye(50), pixel=8, **ax),
    "tracks": lambda table, **ax: plot.tracks(table, "intensity", **ax),
    "tree": lambda table, **ax: plot.tree(table, "area", **ax),
    "signals": lambda table, **ax: plot.signals(table, color="lineage", track=table.track.max(), **ax),
    "counts": lambda table, **ax: plot.counts(table, "area", **ax),
    "growth": lambda table, **ax: plot.growth(lineage.fit_growth(table), **ax),
    "displacement": plot.displacement,
    "warp": lambda table, **ax: plot.warp(table, {3: lambda points: 1.1 * points}, 3, **ax),
    "probabilities": plot.probabilities,
}


@pytest.mark.parametrize("name", PICTURES)
def test_pictures_draw_on_the_given_axes_and_label_them(name, colony, ax):
    open_before = plt.get_fignums()
    assert PICTURES[name](colony, ax=ax) is ax
    ax.figure.draw_without_rendering()
    assert ax.get_xlabel() and ax.get_ylabel() and ax.has_data()
    assert plt.get_fignums() == open_before


def test_tracks_draw_every_link_once(colony, ax):
    assert strokes(plot.tracks(colony, ax=ax)) == link_ends(colony)[1]
    assert ax.get_xlabel() == "x (pixel)" and ax.yaxis_inverted()


def test_3d_tracks_get_3d_axes():
    ax = plot.tracks(simulate.tissue(frames=3, cells=20))
    plt.close(ax.figure)
    assert ax.get_zlabel() == "z (µm)"


def test_links_mark_divisions_sisters_and_doubts(colony, ax):
    joined, _ = link_ends(colony)
    first, second = (
        joined[joined.duplicated("parent", keep=False)].sort_values("parent").iloc[-2:].itertuples()
    )
    plot.links(colony, first.frame, ax=ax)
    assert (first.x0, first.y0, first.x, first.y) in strokes(ax, "division")
    assert f"{first.track} ({second.track})" in [text.get_text() for text in ax.texts]
    ax.clear()
    (marks,) = [
        line for line in plot.links(colony, 7, ax=ax).lines if line.get_label().startswith("probability")
    ]
    assert marks.get_xydata().tolist() == colony[["x", "y"]].tail(1).to_numpy().tolist()


def test_a_tree_gives_each_leaf_a_line_and_centres_mothers(ax):
    table = pd.DataFrame({"id": range(6), "frame": [0, 1, 1, 2, 2, 2], "parent": [-1, 0, 0, 1, 1, 2]})
    level = {(x1, y1) for x0, y0, x1, y1 in strokes(plot.tree(table, ax=ax)) if y0 == y1}
    assert level == {(0, 1.25), (1, 0.5), (1, 2), (2, 0), (2, 1), (2, 2)}


def test_many_tracks_are_sampled_and_say_so(ax):
    table = simulate.nuclei(frames=3, cells=1500)
    assert "median of all" in plot.signals(table, ax=ax).artists[0].get_texts()[0].get_text()
    assert "the largest" in plot.tree(table, ax=ax).get_ylabel()
    assert plot.tracks(table, ax=ax).get_title().startswith("250 of ")


def test_names_are_not_read_as_mathematics(colony, ax):
    plot.signals(
        colony.rename(columns={"area": r"$\oops$"}), r"$\oops$", ax=ax
    ).figure.draw_without_rendering()
    assert ax.get_ylabel() == r"\$\oops\$"


def test_the_animation_has_every_frame(colony, ax, tmp_path):
    early = colony[colony.frame < 3]
    movie = plot.animation(early, images=simulate.render(early, pixel=4).intensity, pixel=4, ax=ax)
    movie.save(tmp_path / "movie.gif", writer="pillow", dpi=40)
    with Image.open(tmp_path / "movie.gif") as gif:
        assert gif.n_frames == 3
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), early[early.frame == 2][["x", "y"]])


def test_mistakes_are_named(colony, ax):
    with pytest.raises(InputError, match="frame 99 has no cells"):
        plot.links(colony, 99, ax=ax)
    with pytest.raises(InputError, match="did you mean 'intensity'"):
        plot.tree(colony, "intensty", ax=ax)
    with pytest.raises(InputError, match="several movies"):
        plot.tree(colony.assign(movie=colony.lineage), ax=ax)


def test_false_detections_are_not_drawn_or_counted(colony, ax):
    false = colony.tail(3).assign(id=colony["id"].max() + np.arange(1, 4), parent=-1, status="false")
    table = pd.concat([colony.assign(status="cell"), false])
    assert plot.counts(table, ax=ax).lines[0].get_ydata().tolist() == colony.groupby("frame").size().tolist()
    ax.clear()
    assert strokes(plot.tracks(table, ax=ax)) == link_ends(colony)[1]


def test_explanation_stacks_costs_of_each_sign_from_zero(ax):
    costs = pd.DataFrame(
        {"parent": [-1, 7], "kind": ["appear", "move"], "sister": -1, "probability": [0.1, 0.9]}
    )
    plot.explanation(costs.assign(distance=[0, 3], size=[0, -2], other=[2, 1], total=2), ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["7 (move), 90%", "none (appear), 10%"]
    assert [(bars[0].get_x(), bars[0].get_width()) for bars in ax.containers] == [(0, 3), (0, -2), (3, 1)]
