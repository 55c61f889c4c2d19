#!/usr/bin/env python3
"""One night: add the new logs, go on from the live model, and publish the result if it is no worse.

python launch/nightly.py s3://shop/logs --home s3://shop/narm

It is safe to give again after any failure. The exit status is 3 if the live model stays. docs/nightly.md explains it.
"""

from dataclasses import asdict
from typing import Annotated

import typer

import narm_dist
from narm_dist.cli.deploy import OnnxOption, publish_command
from narm_dist.cli.display import noting, plain_console
from narm_dist.cli.help import Command
from narm_dist.cli.main import run_app
from narm_dist.cli.prepare import show_report, with_prepare_options
from narm_dist.cli.train import ConfigOption, SetOption, WorkersOption, parsed_settings, train_and_show
from narm_dist.data.options import PrepareOptions
from narm_dist.runtime.night import plan_night
from narm_dist.storage import locate

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command(help=__doc__, cls=Command)
@with_prepare_options
def night(
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help="All the logs, or just the new ones.")],
    home: Annotated[str, typer.Option(metavar="FOLDER", help="Holds data/, runs/ and live/.")],
    config: ConfigOption = None,
    settings: SetOption = None,
    workers: WorkersOption = None,
    onnx: OnnxOption = False,
    *,
    options: PrepareOptions,
) -> None:
    data, runs, live = (locate(home) / name for name in ("data", "runs", "live"))
    changes = parsed_settings(settings)
    dataset = narm_dist.prepare(logs, data, **asdict(options))
    show_report(dataset, plain_console())
    plan = plan_night(dataset, runs, live, config, changes, noting)
    run = plan.run.path
    if not plan.is_trained:
        train_and_show(
            [str(data)],
            str(run),
            config=plan.config,
            settings=plan.settings,
            start_from=plan.start_from,
            workers=workers,
        )
    publish_command(str(live), str(run), onnx=onnx, workers=workers)


def main(arguments: list[str] | None = None) -> None:
    run_app(app, "nightly.py", arguments)


if __name__ == "__main__":
    main()
