import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt


@pytest.fixture
def read(tmp_path):
    """Read text or bytes from a file."""

    def read(content, name="cells.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return jt.read(path, **options)

    return read


def forest(seed, frames=7):
    """A random lineage in shuffled rows, with divisions, gaps (also before a daughter) and lone cells."""
    random = np.random.default_rng(seed)
    rows, waiting = [], [(0, -1), (0, -1), (2, -1)]
    while waiting:
        frame, parent = waiting.pop()
        if frame < frames:
            rows.append((3 * len(rows) + 5, frame, parent))
            for _ in range(
                2 if len(rows) == 2 else random.choice([0, 1, 2], p=[0.05, 0.7, 0.25]) or len(rows) == 1
            ):
                waiting.append((frame + random.choice([1, 2], p=[0.8, 0.2]), rows[-1][0]))
    table = pd.DataFrame([*rows, (1, 3, -1)], columns=["id", "frame", "parent"])
    table[["x", "y"]] = random.uniform(0, 100, (len(table), 2))
    return jt.lineage.number_tracks(table.sample(frac=1, random_state=seed).reset_index(drop=True))


@pytest.fixture(params=range(3))
def lineage(request):
    return forest(request.param)


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `jaxtrack` in this process; gives the exit status and what it printed to stderr."""
    from jaxtrack.cli import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["jaxtrack", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().err

    return run
