"""`jaxtrack track`."""

import subprocess
import sys

import pandas as pd
import pytest


@pytest.fixture
def command(run_command):
    return lambda line: run_command(f"track {line}")


def test_help_imports_no_jax():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jaxtrack", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "track" in run.stdout and "typer" in imported and not imported & {"jax", "pandas", "numpy"}


def test_an_awkward_file_comes_back_whole(command, drifting):
    movie = drifting(frames=3).replace({"frame": {0: 7, 1: 8, 2: 10}}).sample(frac=1, random_state=0)
    movie = movie.assign(id="spot " + movie["id"].astype(str), track=1, parent="unknown")
    movie.rename(columns={"x": "X", "frame": "Frame"}).to_csv("in.csv", sep=";", decimal=",", index=False)
    status, output, _ = command("in.csv -o out.csv")
    table = pd.read_csv("out.csv")
    assert status == 0 and "60 cells, 20 tracks, 0 divisions" in output
    assert list(table["frame"]) == list(movie["frame"]) and list(table["input_id"]) == list(movie["id"])
    assert (table["input_track"] == 1).all() and (table["input_parent"] == "unknown").all()
    assert (table.groupby("track")["cell"].nunique() == 1).all()


def test_options_and_pins_reach_the_tracker(command, drifting, tmp_path):
    drifting().drop(25).to_csv("in.csv", index=False)
    (tmp_path / "pins.csv").write_text("ID;Parent;Pin\n\n20;1;Link\n;;\n3;;no division\n")
    assert command("in.csv -o out.csv --pins pins.csv --max-gap 0 --method pairwise --no-divisions")[0] == 0
    parent = pd.read_csv("out.csv", index_col="id")["parent"]
    assert parent[20] == 1 and parent[45] == -1 and parent[parent >= 0].is_unique


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("frame,x,y\n", "in.csv -o new.csv", "no rows"),
        ("frame,x,y\n0,1,2\n1,,2\n", "in.csv -o out.csv --overwrite", "'x'"),
        ("frame,x,y\n0,1,2\n", "absent.csv -o new.csv", "absent.csv"),
        ("frame,x,y\n0,1,2\n", "in.csv -o ./in.csv", "overwrite the input"),
        ("frame,x,y\n0,1,2\n", "in.csv -o out.cvs", "cvs"),
        ("frame,x,y\n0,1,2\n", "in.csv out.csv -o .", "overwrite the input"),
        ("frame,x,y\n0,1,2\n", "in.csv in.csv -o all", "both be written"),
        ("frame,x,y\n0,1,2\n", "in.csv -o in.csv --overwrite", "overwrite the input"),
        ("frame,x,y\n0,1,2\n", "-o out.csv in.csv", "--overwrite"),
        ("frame,x,y\n0,1,2\n", "-o out.csv in.csv absent.csv", "existing file"),
        ("frame,x,y\n0,1,2\n", "in.csv out.csv -o all --ending cvs", "--ending"),
        ("frame,x,y\n0,1,2\n", "in.csv -o new.csv --jobs 2 --scheduler x", "exclude each other"),
        ("frame,x,y\n0,1,2\n", "in.csv -o new.csv --plugin absent", "No module named 'absent'"),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(command, tmp_path, text, line, message):
    (tmp_path / "in.csv").write_text(text)
    (tmp_path / "out.csv").write_text("earlier")
    status, _, errors = command(line)
    assert status == 1 and message in errors and errors.count("\n") == 1
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "in.csv": text,
        "out.csv": "earlier",
    }
