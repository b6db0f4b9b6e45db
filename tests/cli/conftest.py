import sys

import pytest

from jaxtrack.cli import main


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Run a `jaxtrack` command line in a temporary directory; return its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["jaxtrack", *line.split()])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return run
