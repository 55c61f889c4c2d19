"""Registers the commands, and turns a user's mistake into one message."""

import atexit
import gc
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from narm_dist import __version__
from narm_dist.cli.demo import demo_command
from narm_dist.cli.deploy import export_command, publish_command, serve_command
from narm_dist.cli.help import Command, Group
from narm_dist.cli.predict import evaluate_command, recommend_command
from narm_dist.cli.prepare import prepare_command
from narm_dist.cli.train import plan_command, train_command
from narm_dist.errors import NarmError, Refused

REFUSED = 3  # the exit status by which a script tells a worse model from a failure

app = typer.Typer(
    cls=Group,
    help="Train a next-click recommender from anonymous sessions.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"narm-dist {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", is_eager=True, callback=_show_version, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


for command in (
    demo_command,
    prepare_command,
    train_command,
    evaluate_command,
    recommend_command,
    export_command,
    publish_command,
    serve_command,
    plan_command,
):
    app.command(command.__name__.removesuffix("_command"), cls=Command)(command)


def main(arguments: Sequence[str] | None = None) -> None:
    run_app(app, "narm", arguments)


def run_app(commands: typer.Typer, name: str, arguments: Sequence[str] | None = None) -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds, so workers are stopped
    # Walking torch's objects in search of garbage takes a second of every command, on import and on exit.
    gc.set_threshold(700, 10, 1000)
    atexit.register(gc.freeze)
    try:
        commands(arguments, prog_name=name)
    except Refused as refusal:
        print(f"Refused: {refusal}", file=sys.stderr)
        sys.exit(REFUSED)
    except (NarmError, OSError) as error:  # an OSError names its file and cause: no space, no permission
        sys.exit(f"Error: {error}")
