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
from narm_dist.cli.main import run_app
from narm_dist.cli.prepare import with_prepare_options
from narm_dist.cli.train import ConfigOption, SetOption, WorkersOption, parsed_settings, train_and_show
from narm_dist.data.options import PrepareOptions
from narm_dist.serving.saved_model import SavedModel
from narm_dist.storage import locate

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command(help=__doc__)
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
    dataset = narm_dist.prepare(logs, data, **asdict(options))
    # Named after its data, so that a second attempt resumes the first.
    run = runs / f"{(dataset.manifest['archive'] or {}).get('edition', 1):05}-{dataset.fingerprint[:8]}"
    if not (run / "metrics.json").exists():
        earlier = SavedModel.find(live)  # a baseline or hybrid is built anew
        start = {"start_from": live if earlier and earlier.config.baseline.kind == "none" else None}
        train_and_show(
            [str(data)], str(run), config=config, settings=parsed_settings(settings), workers=workers, **start
        )
    publish_command(str(live), str(run), onnx=onnx, workers=workers)


def main(arguments: list[str] | None = None) -> None:
    run_app(app, "nightly.py", arguments)


if __name__ == "__main__":
    main()
