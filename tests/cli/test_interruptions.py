"""Full disks, signals and damaged caches."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import jaxtrack as jt
from jaxtrack.batch import jobs
from jaxtrack.batch.caches import get_cache_directory
from jaxtrack.io import safety


def read_files():
    return {path: path.read_bytes() if path.is_file() else None for path in Path().rglob("*")}


def fill_disk():
    try:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    except OSError as error:
        raise RuntimeError("the writer's own exception") from error


@pytest.mark.parametrize(
    ("interrupt", "expected_status", "message"),
    [
        (fill_disk, 1, "jaxtrack: cannot write out/a.csv: No space left on device\n"),
        (lambda: signal.raise_signal(signal.SIGTERM), 143, "jaxtrack: stopped by SIGTERM"),
    ],
)
def test_interrupted_write_changes_no_file(
    run_command, drifting, monkeypatch, interrupt, expected_status, message
):
    def write_partially(table, path, **options):
        with jt.io.atomic(path) as scratch:
            scratch.write_text("id,fra")
            interrupt()

    for name in "ab":
        drifting().to_csv(f"{name}.csv", index=False)
    assert run_command("track a.csv b.csv -o out")[0] == 0
    expected_files = read_files()
    monkeypatch.setattr(jobs, "write", write_partially)
    status, _, errors = run_command("track a.csv b.csv -o out --max-gap 1")
    assert status == expected_status and errors.startswith(message) and errors.count("\n") == 1
    assert read_files() == expected_files


def test_output_stays_owned_if_the_process_dies_after_its_record(tmp_path, monkeypatch):
    def write_text(text, command="track"):
        with jt.io.own_outputs(command), jt.io.atomic(tmp_path / "out") as scratch:
            scratch.write_text(text)

    def replace_record_only(scratch, target):
        if target.name == "out":
            raise KeyboardInterrupt
        scratch.replace(target)

    write_text("first")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(safety, "_replace_target", replace_record_only)
        write_text("second")
    write_text("third")
    with pytest.raises(jt.InputError, match="not written by `jaxtrack fit`"):
        write_text("fourth", command="fit")
    assert (tmp_path / "out").read_text() == "third"


def test_next_write_removes_what_a_killed_process_left(tmp_path):
    abandoned = jt.io.atomic(tmp_path / "out.csv")
    abandoned.__enter__().write_text("id,fra")
    with jt.io.atomic(tmp_path / "out.csv") as scratch:
        scratch.write_text("id,frame")
    assert os.listdir(tmp_path) == ["out.csv"]


@pytest.mark.parametrize("value", ["", "relative"])
def test_invalid_cache_home_counts_as_unset(monkeypatch, value):
    monkeypatch.setenv("XDG_CACHE_HOME", value)
    assert get_cache_directory() == Path.home() / ".cache/jaxtrack"


REBUILD_SCRIPT = """
import pathlib, jax
from jaxtrack.batch.caches import rebuild_damaged_cache_entries

with rebuild_damaged_cache_entries():
    for damage in (True, False):
        assert jax.jit(lambda x: x + 1)(1) == 2
        jax.clear_caches()
        [entry] = pathlib.Path().glob("jit__lambda*")
        assert entry.stat().st_size > 7
        if damage:
            entry.write_bytes(b"damaged")
"""


def test_damaged_compiled_code_is_rebuilt(tmp_path):
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    process = subprocess.run(
        [sys.executable, "-c", REBUILD_SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0 and "Error reading" not in process.stderr, process.stderr
