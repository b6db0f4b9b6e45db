import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import jaxtrack as jt
from jaxtrack.cli import app
from jaxtrack.report import experiment_sections


def run_analyze(*arguments):
    return CliRunner().invoke(app, ["analyze", *map(str, arguments)])


def test_figures_show_the_estimates(experiment):
    dots, curves, traces = Figure().subplots(3)
    cycle_times = experiment.summary.query("quantity == 'cycle_time'")
    jt.plot.superplot(experiment, "cycle_time", ax=dots)
    markers = {line.get_label(): list(line.get_ydata()) for line in dots.lines[:3]}
    assert markers == cycle_times.groupby("replicate")["value"].agg(list).to_dict()
    assert dots.get_ylabel() == "cycle time (min)"
    for line, median in zip(
        jt.plot.survival_curves(experiment, ax=curves).lines, cycle_times["value"], strict=False
    ):
        assert line.get_xdata()[np.argmax(line.get_ydata() <= 0.5)] == pytest.approx(median, abs=0.5)
    mean = jt.plot.aligned_traces(experiment, "gfp", ax=traces).lines[-1]
    np.testing.assert_allclose(mean.get_ydata(), mean.get_xdata())
    with pytest.raises(jt.InputError, match="did you mean 'speed'"):
        jt.plot.superplot(experiment, "sped")


def test_analyze_writes_tables_and_a_report(plate, tmp_path, monkeypatch):
    # Rendering takes most of the time, so only three of the SuperPlots are drawn.
    monkeypatch.setattr(experiment_sections, "DEFINITIONS", {"cycle_time": "", "speed": ""})
    monkeypatch.setattr(experiment_sections, "EVENTS", ["birth"])
    for name, condition in (("control/day1/pos1", "<b>$x"), ("0.5uM/day1/pos1", "=cmd()")):
        jt.write(plate[name], tmp_path / condition / "pos1.csv")
    output = tmp_path / "analysis"
    arguments = (tmp_path, "-o", output, "--pattern", "{condition}/{movie}", "--reference", "<b>$x")
    run = run_analyze(*arguments)
    assert run.exit_code == 0 and "No p-values for conditions with one replicate" in run.output
    comparisons = pd.read_csv(output / "comparisons.csv").set_index("quantity")
    assert comparisons.loc["speed", "difference"] > 1 and comparisons["p_value"].isna().all()
    assert set(comparisons["condition"]) == {"'=cmd()"}
    cycles = pd.read_csv(output / "cycles.csv")
    assert {"condition", "replicate", "movie", "cycle_time"} <= set(cycles) and not cycles["divides"].all()
    page = (output / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$x" in page and "<b>$x" not in page and "Kaplan-Meier median" in page
    for suffix in ("pdf", "svg", "csv"):
        assert len(list(output.glob(f"report_figures/[a-z]*.{suffix}"))) == page.count("<img") > 5

    summary = (output / "summary.csv").read_bytes()
    assert run_analyze(*arguments, "--no-report").exit_code == 0
    assert (output / "summary.csv").read_bytes() == summary
    (output / "summary.csv").write_text("my notes")
    assert "--overwrite" in str(run_analyze(*arguments).exception)
