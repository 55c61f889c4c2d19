"""`narm train` and `narm plan`."""

import json
import os
import shlex
from dataclasses import asdict
from typing import Annotated, Any

import typer

from narm_dist.cli.prepare import show_report, with_prepare_options
from narm_dist.data.options import PrepareOptions
from narm_dist.errors import NarmError

ConfigOption = Annotated[
    str | None,
    typer.Option(
        metavar="PRESET|FILE",
        envvar="NARM_CONFIG",
        help="A preset, such as narm (the default), narm-paper, session-knn or hybrid; or a YAML file.",
    ),
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated.")
]
WorkersOption = Annotated[
    str | None,
    typer.Option(
        metavar="N|MIN:MAX",
        envvar="NARM_WORKERS",
        help="Share the item table among N Ray workers, or as many as the cluster has room for.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@with_prepare_options
def train_command(
    data: Annotated[
        list[str],
        typer.Argument(metavar="DATA|LOG...", envvar="NARM_DATA", help="A prepared data set, or click logs."),
    ],
    out: Annotated[
        str, typer.Option(metavar="RUN", envvar="NARM_OUT", help="Folder for the model and its metrics.")
    ],
    config: ConfigOption = None,
    settings: SetOption = None,
    start_from: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="MODEL",
            envvar="NARM_FROM",
            help="Go on from this model, with the clicks that are new to it.",
        ),
    ] = None,
    workers: WorkersOption = None,
    ray: Annotated[bool, typer.Option("--ray", help="Use Ray and DeepSpeed even for one worker.")] = False,
    *,
    options: PrepareOptions,
) -> None:
    """Train a model, and score it on the newest sessions."""
    train_and_show(
        data,
        out,
        config=config,
        settings=parsed_settings(settings),
        workers=workers,
        start_from=start_from,
        ray=ray,
        **asdict(options),
    )


def train_and_show(data: list[str], out: str, **arguments: Any) -> None:
    from narm_dist import api
    from narm_dist.cli.display import plain_console, show_results, watching

    console = plain_console()
    with watching(console) as report:
        run = api.train(
            data, out, report=report, on_prepared=lambda made: show_report(made, console), **arguments
        )
    show_results(console, run.path, run.metrics)


def plan_command(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A prepared data set.")],
    config: ConfigOption = None,
    settings: SetOption = None,
    workers: Annotated[int, typer.Option(metavar="N", help="Plan for N workers.")] = 1,
    as_json: JsonOption = False,
) -> None:
    """Show the chosen loss and the memory that each device needs, before training."""
    from narm_dist import api
    from narm_dist.cli.display import plain_console, show_plan
    from narm_dist.config import DEFAULT_PRESET

    plan = api.plan(data, config or DEFAULT_PRESET, parsed_settings(settings), workers)
    if as_json:
        print(json.dumps(plan, indent=2))
    else:
        show_plan(plain_console(), plan)


def parsed_settings(settings: list[str] | None) -> dict[str, Any]:
    """NARM_SET holds settings as a shell would split them. `--set` adds to those, and wins."""
    from narm_dist.config import parse_setting

    try:
        inherited = shlex.split(os.environ.get("NARM_SET", ""))
    except ValueError as error:
        raise NarmError(f"NARM_SET cannot be read: {error}.") from None
    return dict(map(parse_setting, [*inherited, *(settings or [])]))
