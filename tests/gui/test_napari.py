import shutil
import time

import napari
import numpy as np
import pytest
import tifffile
from imageio.v3 import imread
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QApplication, QFileDialog

import jaxtrack as jt

FRAME_COUNT = 60


def wait_for_task(widget):
    """Sleep between rounds of events, so that painting the window in software leaves the worker some CPU."""
    while widget.runner.is_running:
        time.sleep(0.5)
        QApplication.processEvents()


@pytest.fixture
def viewer(qtbot):
    viewer = napari.Viewer()
    viewer.window.resize(1440, 900)
    yield viewer
    viewer.close()


@pytest.fixture
def widget(viewer):
    return viewer.window.add_plugin_dock_widget("jaxtrack", "Track and review")[1]


@pytest.fixture
def press(qtbot, widget):
    """Click a button or press a key, and wait for the task that it starts."""

    def press_and_wait(target):
        if isinstance(target, str):
            qtbot.keyClick(widget, target)
        else:
            qtbot.mouseClick(target, Qt.MouseButton.LeftButton)
        wait_for_task(widget)
        assert "Nothing was changed" not in widget.status_label.text()

    return press_and_wait


def click_cell(qtbot, viewer, widget, cell):
    """Centre the camera on a cell, and click the middle of the canvas."""
    viewer.scene.camera.center = cell["y"], cell["x"]
    canvas = viewer.window._qt_viewer.canvas.native
    canvas.repaint()
    qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=QPoint(canvas.width() // 2, canvas.height() // 2))
    wait_for_task(widget)


def test_from_opening_masks_to_reopening_a_corrected_result(
    viewer, widget, press, qtbot, data, tmp_path, monkeypatch
):
    movie = data / "masks" / "hacat"
    shutil.copytree(movie / "masks", tmp_path / "masks", ignore=lambda _, names: sorted(names)[FRAME_COUNT:])
    viewer.add_image(np.stack([imread(path) for path in sorted((movie / "images").iterdir())[:FRAME_COUNT]]))
    (masks,) = viewer.open(tmp_path / "masks", plugin="jaxtrack")
    press(widget.form.track_button)
    first = widget.session.state
    assert "mean_intensity" in first.table and {"tracks", "repaired labels"} <= {
        each.name for each in viewer.layers
    }
    cell = first.table.iloc[widget.panel.decision.row]
    assert viewer.dims.point[0] == cell["frame"] - first.table["frame"].min()
    np.testing.assert_allclose(viewer.scene.camera.center[-2:], cell[["y", "x"]].astype(float))
    qtbot.wait(300)  # New buttons are laid out by the event loop.
    viewer.screenshot(tmp_path / "napari.png", canvas_only=False, flash=False)

    widget.panel.list_box.setCurrentText("Divisions")
    mother = first.table["parent"].iloc[widget.panel.decision.row]
    press("r")
    assert (widget.session.state.table["parent"] == mother).sum() < 2
    press("u")
    assert widget.session.state is first

    cells = first.table.query("frame == 55")
    child = cells.iloc[0]
    parent = first.table.query("frame == 54 and id != @child.parent").iloc[-1]
    viewer.dims.set_point(0, 55 - first.table["frame"].min())
    press("c")
    click_cell(qtbot, viewer, widget, child)
    press("p")
    click_cell(qtbot, viewer, widget, parent)
    assert widget.session.state.pins[["id", "parent"]].to_numpy().tolist() == [[child["id"], parent["id"]]]

    # Erasing a mask in an earlier frame renumbers all later cells.
    erased, original = first.table.query("frame == 50").iloc[0], masks.data.copy()
    location = (50 - first.table["frame"].min(), round(erased["y"]), round(erased["x"]))
    masks.fill(location, 0)
    press(widget.form.track_button)
    assert len(widget.session.state.table) == len(first.table) - 1
    press("u")
    assert np.array_equal(masks.data, original)
    masks.fill(location, 0)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *arguments: (str(tmp_path / "corrected"), ""))
    press(widget.save_button)
    saved = jt.read(tmp_path / "corrected.csv").set_index("id")
    assert (
        saved["parent"][child["id"] - 1] == parent["id"] - 1
        and saved["label"][child["id"] - 1] == child["label"]
    )

    painted = masks.data.copy()
    viewer.layers.clear()
    viewer.open(tmp_path / "corrected.csv", plugin="jaxtrack")
    reopened = widget.session.state
    assert np.array_equal(viewer.layers["corrected"].data, painted)
    assert reopened.table["parent"].tolist() == saved["parent"].tolist() and len(reopened.pins) == 1
    press("a")
    assert widget.session.state.table.set_index("id")["parent"][child["id"] - 1] == parent["id"] - 1
    press(widget.save_button)
    assert len(jt.io.read_plain(tmp_path / "corrected.pins.csv")) == len(widget.session.state.pins) > 1
    qtbot.wait(300)  # New buttons are laid out by the event loop.
    viewer.screenshot(tmp_path / "napari_reopened.png", canvas_only=False, flash=False)


def test_scaled_3d_labels_layer_is_tracked_in_world_units(viewer, widget, press, tmp_path):
    labels = np.zeros((4, 8, 40, 60), dtype=np.uint16)
    for frame in range(4):
        labels[frame, 1:3, 10:16, 20 + frame : 30 + frame] = frame + 1
        labels[frame, 5:7, 25:31, 40:50] = 9
    layer = viewer.add_labels(labels, scale=(3, 2, 0.5, 0.5), translate=(0, 0, 100, 0))
    press(widget.form.track_button)
    assert widget.session.state.table["track"].nunique() == 2
    widget.panel.select_row(4)
    assert layer.get_value((*viewer.dims.point[:2], *viewer.scene.camera.center[-2:]), world=True) == 3
    widget.save_review(str(tmp_path / "lineage.csv"))
    press("q")  # Has no action; this waits for the save.
    assert jt.review.load_session(tmp_path / "lineage.csv").state.cells.equals(widget.session.state.cells)
    assert np.array_equal(tifffile.imread(tmp_path / "lineage_masks" / "frame_0002.tif"), labels[2])


def test_points_are_tracked_again_after_an_edit_and_tracking_can_be_cancelled(
    viewer, widget, press, drifting, tmp_path
):
    jt.write(drifting(12, 5).assign(frame=lambda table: table["frame"] + 1), tmp_path / "cells.csv")
    (points,) = viewer.open(tmp_path / "cells.csv", plugin="jaxtrack")
    connection = widget.runner.running_changed.connect(lambda _: widget.runner.cancel_button.click())
    press(widget.form.track_button)
    widget.runner.running_changed.disconnect(connection)
    assert widget.session is None and "Cancelled" in widget.status_label.text()
    press(widget.form.track_button)
    widget.panel.select_row(30)
    press("n")
    points.data = points.data[1:]
    press(widget.form.track_button)
    table = widget.session.state.table
    assert table.query("frame == 3 and parent < 0")["cell"].tolist() == [6] and len(table) == 59
    viewer.add_points(np.array([[0, 5.0, 5], [1, 5.5, 5], [0, 50, 50], [1, 50, 51]]), name="drawn")
    widget.form.source_box.setCurrentText("drawn")
    press(widget.form.track_button)
    assert widget.session.state.table["parent"].tolist() == [-1, 0, -1, 2]
