import json
import subprocess
import sys
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

from narm_dist.cli.main import main
from narm_dist.cli.prepare import with_prepare_options, with_reading_options
from narm_dist.data.options import PrepareOptions
from tests.data.preparation.shop import as_csv, clicks, save


def test_the_command_prints_what_it_chose_and_what_it_read(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    log = save(tmp_path / "log.csv", as_csv([*clicks(), ("", "", "")], ("Session", "[/bold]", "ts")))
    with pytest.raises(SystemExit) as stop:
        main(["prepare", str(log), "--out", str(tmp_path / "data"), "--item", "[/bold]"])
    shown = " ".join(capsys.readouterr().out.split())
    assert stop.value.code == 0
    assert "session Session item [/bold] time ts (epoch s)" in shown
    assert f"{len(clicks())} clicks, 60 sessions, 25 items Dropped 1 blank row" in shown
    assert "Times 2023-11-14 22:13 to" in shown
    assert json.loads((tmp_path / "data" / "dataset.json").read_text())["clicks"] == len(clicks())


def test_a_bad_flag_is_one_message(tmp_path):
    with pytest.raises(SystemExit, match="--newest must be a number above 0"):
        main(["prepare", "log.csv", "--out", str(tmp_path / "data"), "--newest", "64"])


def invoke(decorator, arguments):
    app, seen = typer.Typer(), []

    @app.command()
    @decorator
    def command(items: Annotated[list[str], typer.Argument()], options: PrepareOptions):
        seen.append((items, options))

    CliRunner().invoke(app, arguments)
    return seen


def test_flags_arrive_as_options_beside_the_command_s_own_parameters():
    arguments = ["a", "--items", "i.csv", "--test", "x", "--test", "y", "--gap-minutes", "5"]
    options = PrepareOptions(items="i.csv", test=("x", "y"), gap_minutes=5)
    assert invoke(with_prepare_options, arguments) == [(["a"], options)]


def test_reading_flags_leave_out_the_split():
    assert invoke(with_reading_options, ["a", "--item", "sku"]) == [(["a"], PrepareOptions(item="sku"))]
    assert invoke(with_reading_options, ["a", "--test", "x"]) == []


def test_the_flags_load_no_heavy_library():
    script = "import sys, narm_dist.cli.prepare; print({'duckdb', 'numpy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
