import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import jaxtrack as jt
from jaxtrack import motility, plot
from jaxtrack.cli import app

CURVES = {
    "speeds": "µm/min",
    "turning_angles": "degree",
    "displacement_curve": "√min",
    "linear_curve": "min",
    "msd": "min",
    "autocorrelation": "min",
    "tracks_alive": "min",
}


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def small():
    return jt.simulate.walks(cells=60, frames=30)


@pytest.mark.parametrize(("name", "unit"), CURVES.items())
def test_curves_name_their_groups_and_units(small, ax, name, unit):
    assert getattr(plot, name)(small, "behaviour", ax=ax) is ax
    assert ax.get_xlabel().endswith(f"({unit})") and ax.get_ylabel()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["straight", "random", "confined"]


def test_curves_of_cells_that_never_move(small):
    still = small[small["frame"] < 3].assign(x=0, y=0, z=small["track"])
    figure = Figure()
    for name, ax in zip(CURVES, figure.subplots(len(CURVES)), strict=True):
        assert getattr(plot, name)(still, ax=ax).get_xlabel()
    figure.draw_without_rendering()


def test_pictures_show_the_values(small):
    classes, track = jt.classify(jt.measure(small), 3), small[small["track"] == 30]
    space, tree, sample, local, heat = Figure().subplots(5)
    shown = plot.measure_space(classes, ax=space).collections[1].get_offsets()
    np.testing.assert_allclose(shown, classes.table.loc[classes.labels == 2, ["confinement", "asphericity"]])
    lines = plot.dendrogram(classes, ax=tree).collections[0].get_segments()
    np.testing.assert_allclose([line[1, 1] for line in lines[::2]], classes.linkage[:, 2])
    paths = plot.class_map(small, classes, ax=sample).collections[::2]
    assert [len(each.get_segments()) for each in paths] == list(classes.summary["tracks"])
    values = motility.local_measures(track)["confinement"].rolling(2).mean()[1:]
    np.testing.assert_allclose(plot.local_map(track, ax=local).collections[0].get_array(), values)
    image = plot.staggered_map(track, "outreach", ax=heat).images[0].get_array()
    np.testing.assert_allclose(image, jt.staggered(track[["x", "y", "z"]]).outreach)
    with pytest.raises(jt.InputError, match="one track"):
        plot.staggered_map(small)


def test_analyze_writes_measures_and_a_report(small, tmp_path):
    jt.write(small[(small["track"] > 1) | (small["frame"] == 0)], tmp_path / "walks.csv")
    run = CliRunner().invoke(
        app, ["analyze", str(tmp_path / "walks.csv"), "-o", str(tmp_path), "--clusters", "3"]
    )
    assert run.exit_code == 0 and "59 tracks in 3 clusters" in run.output and "1 too short" in run.output
    written = pd.read_csv(tmp_path / "measures.csv")
    assert set(written["cluster"]) == {-1, 1, 2, 3} and len(written) == 60
    assert list(written.loc[0, ["space_unit", "time_unit"]]) == ["µm", "min"]
    np.testing.assert_allclose(written["outreach"][1:], jt.measure(small)["outreach"][1:], atol=1e-6)
    assert "dendrogram" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_analyze_never_overwrites_its_input(small, tmp_path):
    source = tmp_path / "measures.csv"
    jt.write(small, source)
    before = source.read_bytes()
    run = CliRunner().invoke(app, ["analyze", str(source), "-o", str(tmp_path)])
    assert "overwrite the input" in str(run.exception) and source.read_bytes() == before
