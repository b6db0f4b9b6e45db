import re

from typer.testing import CliRunner

import jaxtrack as jt
from jaxtrack.cli import app, demo


def test_the_demo_goes_from_images_to_a_lineage_and_a_report(tmp_path, monkeypatch):
    monkeypatch.setitem(demo.SCENES, "colony", ({"frames": 12, "cells": 25, "pixel": 0.065}, 0.13))
    monkeypatch.setattr(demo, "set_cache_variables", lambda: None)
    run = CliRunner().invoke(app, ["demo", "-o", str(tmp_path)], catch_exceptions=False)
    score = jt.score(jt.read(tmp_path / "lineage.csv"), jt.read(tmp_path / "truth.csv"), by_position=True)
    assert score.error < 0.05 and f"{score.wrong} of {score.n}" in run.stdout
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    captions = " ".join(re.findall("<figcaption>(.*?)</figcaption>", page))
    assert "map fitted" in captions and "energy by term" in captions and "Not drawn" not in captions


def test_the_demo_overwrites_no_file_of_the_users(tmp_path):
    (tmp_path / "lineage.csv").write_text("mine")
    assert "--overwrite" in str(CliRunner().invoke(app, ["demo", "-o", str(tmp_path)]).exception)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
