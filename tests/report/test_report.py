import base64
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxtrack as jt
from jaxtrack.report import imagery, rendering, viewer, write_report

HOSTILE = "</script><b>$\\oops$"


@pytest.fixture
def undrawn(monkeypatch):
    """Make the pictures, but skip the slow step of turning them into pixels."""
    monkeypatch.setattr(rendering.Figure, "savefig", lambda *arguments, **options: None)


@pytest.fixture(scope="module")
def colony(tmp_path_factory):
    table = jt.simulate.colony(frames=10, cells=30, intensity=True)
    table = table.assign(probability=np.where(table.id == 100, 0.55, 1.0), runner_up=-1, id=table.id + 2**60)
    table = table.assign(parent=np.where(table.parent < 0, -1, table.parent + 2**60))
    table = table.assign(track=table.track.astype(str) + HOSTILE).sample(frac=1, random_state=0)
    path = tmp_path_factory.mktemp("report") / "report.html"
    images = jt.simulate.render(table, pixel=4).intensity
    write_report(path, table, title=HOSTILE, settings={HOSTILE: HOSTILE}, images=images, pixel=4)
    return table, path


def read_payload(page):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page, re.S)[1])


def read_counts(page):
    return dict(re.findall(r"<dt>(\w+).*?</dt><dd>(.*?)</dd>", page))


def test_the_page_is_self_contained_and_text_stays_text(colony):
    page = colony[1].read_text(encoding="utf-8")
    assert all(address.startswith(("data:", "#")) for address in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert "</script><b>" not in page and "&lt;/script&gt;&lt;b&gt;" in page
    assert page.count("<img") == 6 and "Not drawn" not in page


def test_the_slider_holds_the_tables_links(colony):
    table, page = colony[0], colony[1].read_text(encoding="utf-8")
    data = read_payload(page)
    ids, parent = (
        np.frombuffer(base64.b64decode(data[name]), kind) for name, kind in [("id", "<i8"), ("parent", "<i4")]
    )
    assert np.where(parent < 0, -1, ids[parent]).tolist() == table.set_index("id").parent[ids].tolist()
    assert np.diff(data["starts"]).tolist() == table.groupby("frame").size().tolist()
    assert ids[data["decisions"][data["galleries"]["queue"][0]]["row"]] == 2**60 + 100
    assert len(data["galleries"]["divisions"]) == int(read_counts(page)["divisions"])
    assert (
        int(read_counts(page)["divisions"]) == (table[table.parent >= 0].groupby("parent").size() == 2).sum()
    )


def test_classes_from_a_table_with_tracks_alone(tmp_path, undrawn):
    table = jt.simulate.walks(frames=30, cells=30)[["t", "x", "y", "z", "track"]]
    measures = jt.measure(table)
    write_report(tmp_path / "report.html", table, None, measures, jt.classify(measures, 2))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert read_counts(page)["tracks"] == "30"
    assert (
        "typical member of cluster 2" in page and "Tests between classes" in page and "Not drawn" not in page
    )


def test_a_large_table_is_cut_at_whole_frames_and_says_so(tmp_path, undrawn, monkeypatch):
    monkeypatch.setattr(viewer, "MAX_ROW_COUNT", 35)
    ids = np.arange(60)
    table = pd.DataFrame({"movie": ids // 30, "frame": ids // 10 % 3, "x": ids, "y": 0, "track": ids % 10})
    write_report(tmp_path / "report.html", table)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert read_payload(page)["starts"] == [0, 10, 20, 30] and "30 of the 60 detections" in page
    assert (read_counts(page)["movies"], read_counts(page)["tracks"]) == ("2", "20")


def test_a_single_detection_makes_a_report(tmp_path, undrawn):
    write_report(tmp_path / "report.html", pd.DataFrame({"frame": [3], "x": [1.0], "y": [2.0]}))
    assert read_counts((tmp_path / "report.html").read_text(encoding="utf-8"))["cell"] == "1"


def decode_image(uri):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))))


@pytest.fixture
def boxes():
    """A bright box that moves along x in a 3D movie with anisotropic voxels, and one that is still."""
    labels = np.zeros((4, 8, 40, 60), dtype=np.uint16)
    for frame in range(4):
        labels[frame, 1:3, 10:16, 20 + frame : 30 + frame] = 1
        labels[frame, 5:7, 25:31, 40:50] = 2
    cells = jt.read(labels, images=1000 * (labels > 0), voxel_size="0.5,0.5,2 um", axes="TZYX")
    return cells.assign(parent=np.maximum(cells["id"] - 2, -1), probability=[1, 1, 1, 1, 0.5, 1, 1, 1])


def test_images_outlines_and_crops_are_in_physical_units(boxes, tmp_path, undrawn):
    write_report(tmp_path / "report.html", boxes)
    data = read_payload((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert data["bounds"]["0"] == [[-0.25, -0.25, -1], [29.75, 19.75, 15]]
    assert [decode_image(plane["0"]).shape for plane in data["images"]] == [(40, 60), (8, 60), (8, 40)]
    for outlines, expected in zip(data["outlines"], [(2.5, 1.5), (2.5, 2), (1.5, 2)], strict=True):
        vertices = np.frombuffer(base64.b64decode(outlines["vertices"]), "<i2").reshape(-1, 2)
        np.testing.assert_allclose(vertices.max(axis=0) * outlines["unit"], expected, atol=0.01)
    (decision,) = data["decisions"]
    crop = decode_image(data["crops"]["0,2"])
    assert decision["frames"] == [-1, 0, 1, 2, 3, -1]
    assert crop[len(crop) // 2, len(crop) // 2] > 200 and crop[0, 0] < 20


def test_image_array_takes_the_voxel_size_of_the_table(boxes, tmp_path, undrawn):
    del boxes.attrs["masks"]
    write_report(tmp_path / "report.html", boxes, images=np.ones((4, 8, 40, 60)))
    data = read_payload((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert data["bounds"]["3"][1] == [29.75, 19.75, 15]


def test_images_are_scaled_down_to_the_size_limit(tmp_path, undrawn, monkeypatch):
    monkeypatch.setattr(imagery, "MAX_IMAGE_BYTES", 20_000)
    table = pd.DataFrame(
        {"frame": [0, 1], "x": 100.0, "y": 100.0, "track": 1, "probability": [1, 0.5], "area": 99}
    )
    write_report(tmp_path / "report.html", table, images=np.random.default_rng(0).random((2, 600, 600)))
    data = read_payload((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert 10_000 < sum(map(len, data["images"][0].values())) * 3 / 4 < 20_100
    assert sorted(data["crops"]) == ["0,0", "0,1"]


def test_summary_tells_lost_from_left_and_counts_real_cells(tmp_path, undrawn):
    rows = [(frame, x, y, track) for track, (x, y) in enumerate([(0, 0), (100, 100)]) for frame in range(4)]
    rows += [(0, 50, 50, 2), (1, 50, 50, 2), (0, 99, 40, 3), (3, 1, 60, 4), (2, 30, 30, 5)]
    table = pd.DataFrame(rows, columns=["frame", "x", "y", "track"]).assign(area=30.0)
    write_report(
        tmp_path / "report.html", table.assign(status=np.where(table["track"] == 5, "false", "cell"))
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    counts = {name: read_counts(page)[name] for name in ("cell", "lost", "left", "entered", "appeared")}
    assert counts == {"cell": "12", "lost": "1", "left": "1", "entered": "1", "appeared": "0"}
    assert "false detections left out: 1" in page and "death" not in page


def test_figures_are_saved_with_editable_text(boxes, tmp_path):
    write_report(tmp_path / "report.html", boxes, figure_format="svg")
    assert ">x (µm)</text>" in (tmp_path / "report_figures" / "tracks.svg").read_text(encoding="utf-8")
