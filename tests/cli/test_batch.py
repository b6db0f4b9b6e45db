"""`jaxtrack track` on several inputs and on directory trees."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

import jaxtrack as jt
from jaxtrack.batch import settings

UP_TO_DATE = "up to date"


@pytest.fixture
def write_movies(run_command, drifting):
    """Write a table at each path, with 5, 6, ... cells in 4 frames."""

    def write(*paths):
        for cell_count, path in enumerate(paths, 5):
            jt.write(drifting(cell_count), path)

    return write


@pytest.fixture
def labels():
    frame = np.pad(np.kron([[1, 0, 2], [0, 0, 0], [3, 0, 4]], np.ones((6, 6), int)), 6).astype(np.uint16)
    return np.stack([np.roll(frame, shift, axis=1) for shift in range(5)])


def write_stack(path, stack):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, stack, metadata={"axes": "TYX"})


def list_files(directory):
    paths = [each for each in Path(directory).rglob("[!.]*") if each.is_file()]
    return sorted(each.relative_to(directory).as_posix() for each in paths)


def test_failed_input_does_not_stop_the_others(run_command, write_movies):
    write_movies("a.csv", "b.csv", "c.csv")
    Path("b.csv").write_text("frame,x,y\n0,left,2\n")
    status, _, errors = run_command("track a.csv b.csv c.csv -o out")
    assert status == 1 and errors.count("b.csv") == 1 and "1 of 3" in errors
    assert {name: len(pd.read_csv(f"out/{name}")) for name in list_files("out")} == {"a.csv": 20, "c.csv": 28}

    Path("a.csv").write_text("frame,x,y\n")
    assert "out/a.csv is left from an earlier run" in run_command("track a.csv c.csv -o out")[2]


def test_rerun_follows_content_options_model_and_version(run_command, write_movies, drifting, monkeypatch):
    def count_skipped(options=""):
        status, output, _ = run_command(f"track a.csv b.csv -o out {options}")
        assert status == 0
        return output.count(UP_TO_DATE)

    write_movies("a.csv", "b.csv")
    assert count_skipped() == 0
    os.utime("a.csv")
    assert count_skipped() == 2
    jt.write(drifting(9), "b.csv")
    os.utime("b.csv", (0, 0))
    assert count_skipped() == 1 and len(pd.read_csv("out/b.csv")) == 36
    os.remove("out/a.csv")
    assert count_skipped() == 1
    assert count_skipped("--max-gap 1") == count_skipped("--interval 5min") == 0
    for weight in (0.5, 0.7):
        jt.save(jt.default_energy().weighted(Size=weight), "cells.model")
        assert count_skipped("--model cells.model") == 0
    monkeypatch.setattr(settings, "digest_code", lambda: "another version")
    assert [count_skipped("--model cells.model") for _ in range(2)] == [0, 2]


def test_only_own_unedited_outputs_are_replaced(run_command, write_movies):
    write_movies("a.csv", "b.csv")
    assert run_command("track a.csv -o out.csv")[0] == run_command("track b.csv -o out.csv")[0] == 0
    edited = Path("out.csv").read_text().replace("-1", "0", 1)
    Path("out.csv").write_text(edited)
    assert run_command("track a.csv -o out.csv")[0] == 1 and Path("out.csv").read_text() == edited
    assert run_command("track a.csv -o out.csv --overwrite")[0] == 0 and len(pd.read_csv("out.csv")) == 20
    Path("out.html").write_text("notes")
    assert "out.html exists" in run_command("track a.csv -o out.csv --report")[2]


def test_raw_images_in_the_output_directory_survive(run_command, labels):
    for name in ("masks/pos1.tif", "masks/pos2.tif", "raw/pos2.tif"):
        write_stack(name, labels)
    expected = Path("raw/pos2.tif").read_bytes()
    assert run_command("track masks/pos1.tif masks/pos2.tif -o raw --ending tif")[0] == 1
    assert list_files("raw") == ["pos2.tif"] and Path("raw/pos2.tif").read_bytes() == expected


def test_equal_names_get_their_directories(run_command, write_movies):
    write_movies("0.1uM/1/cells.csv", "0.5uM/1/cells.csv")
    assert run_command("track 0.1uM/1/cells.csv 0.5uM/1/cells.csv -o out --ending tsv")[0] == 0
    assert list_files("out") == ["0.1uM_1_cells.tsv", "0.5uM_1_cells.tsv"]


def test_directories_of_frames_keep_dots_in_their_names(run_command, labels):
    for name in ("0.1uM", "0.5uM"):
        os.mkdir(name)
        for index, frame in enumerate(labels):
            tifffile.imwrite(f"{name}/t{index}.tif", frame)
    assert run_command("track 0.1uM 0.5uM -o out --ending .")[0] == 0
    assert [len(jt.read(f"out/{name}")) for name in ("0.1uM", "0.5uM")] == [20, 20]
    shutil.copy("0.5uM/t4.tif", "0.5uM/t5.tif")
    assert run_command("track 0.1uM 0.5uM -o out --ending .")[1].count(UP_TO_DATE) == 1


@pytest.mark.parametrize(
    "inputs",
    [
        "plate --images plate",
        "plate/A/masks.tif plate/B/masks.tif --images plate/B/gfp.tif --images plate/A/gfp.tif",
    ],
)
def test_each_movie_gets_its_own_images(run_command, labels, inputs):
    def read_intensities():
        assert run_command(f"track {inputs} -o out")[0] == 0
        tables = [pd.read_csv(f"out/{name}") for name in list_files("out") if "masks" in name]
        return [set(table.filter(like="mean_intensity").to_numpy().ravel()) for table in tables]

    for well, intensity in (("A", 100), ("B", 200)):
        write_stack(f"plate/{well}/masks.tif", labels)
        write_stack(f"plate/{well}/gfp.tif", np.full_like(labels, intensity))
    assert read_intensities() == [{100}, {200}]
    write_stack("plate/B/gfp.tif", np.full_like(labels, 300))
    assert read_intensities() == [{100}, {300}]


def test_tree_is_mirrored_and_ends_with_quality(run_command, drifting):
    names = [f"{condition}/day1/pos{number}.csv" for condition in ("0.5uM", "control") for number in (1, 2)]
    for seed, name in enumerate(names):
        movie = drifting(cells=30, frames=6, seed=seed)
        jt.write(movie.sample(frac=0.7 if seed == 1 else 1, random_state=0), f"plate/{name}")
    for skipped_count in (0, 4):
        status, output, _ = run_command("track plate -o plate/results")
        assert status == 0 and output.count(UP_TO_DATE) == skipped_count
        assert list_files("plate/results") == [*names, "quality.csv"]
        quality = pd.read_csv("plate/results/quality.csv", index_col="path")
        assert quality["outlier"].to_dict() == {name: name == names[1] for name in names}
        assert "1 of 4 movies" in output and f"{names[1]}: " in output.splitlines()[-1]
    assert [each.path for each in jt.io.find_movies(["plate/results"])] == [
        Path("plate/results", name) for name in names
    ]
    assert "holds 4 movies" in run_command("track plate -o one.csv")[2]


def test_no_repair_reaches_the_tracker(run_command, write_movies):
    write_movies("a.csv")
    for option, is_repaired in (("", True), ("--no-repair", False)):
        assert run_command(f"track a.csv -o out.csv {option}")[0] == 0
        assert ("status_probability" in pd.read_csv("out.csv")) == is_repaired
