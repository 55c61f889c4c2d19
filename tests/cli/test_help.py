import re
import runpy

import pytest
import typer

import narm_dist
from benchmarks.servers import ROOT
from narm_dist.cli.main import app
from tests.support.runs import narm

COMMANDS = typer.main.get_command(app).commands


def test_version():
    assert narm("--version").stdout == f"narm-dist {narm_dist.__version__}\n"


@pytest.mark.parametrize("command", [None, *COMMANDS, "nightly.py"])
def test_help_shows_no_python_type(command):
    if command == "nightly.py":
        shown = narm("--help", program=runpy.run_path(str(ROOT / "launch/nightly.py"))["main"]).stdout
    else:
        shown = narm(*filter(None, [command]), "--help").stdout
    assert "--help" in shown and not re.search(r"<[a-z]+[]>[]|\{", shown)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_that_takes_a_value_names_it(command):
    options = [parameter for parameter in COMMANDS[command].params if parameter.param_type_name == "option"]
    assert not [option.name for option in options if not (option.metavar or option.is_flag)]
