"""`narm recommend` and `narm evaluate`."""

import csv
import json
import sys
from dataclasses import asdict
from itertools import takewhile
from typing import Annotated, Any

import typer

from narm_dist.cli.prepare import with_reading_options
from narm_dist.cli.train import JsonOption
from narm_dist.data.options import PrepareOptions
from narm_dist.errors import NarmError

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run, an exported model or a published folder.")
]
DeviceOption = Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="Where to score.")]


@with_reading_options
def recommend_command(
    model: ModelArgument,
    items: Annotated[
        list[str] | None, typer.Argument(metavar="ITEM...", help="A session's clicks, in order.")
    ] = None,
    sessions: Annotated[
        str | None, typer.Option(metavar="FILE", help="A log of sessions, instead of ITEMs.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE.parquet", help="Where answers to --sessions go.")
    ] = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many items to list.")] = 20,
    earlier: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ITEM,ITEM...", help="An earlier session of this user. Repeat it, oldest first."
        ),
    ] = None,
    seconds: Annotated[
        str | None, typer.Option(metavar="S,S...", help="When each ITEM was clicked, for dwell time.")
    ] = None,
    exclude_seen: Annotated[
        bool, typer.Option("--exclude-seen", help="Leave out the session's own items.")
    ] = False,
    allow: Annotated[
        str | None, typer.Option(metavar="FILE", help="List only the items in this file.")
    ] = None,
    deny: Annotated[
        str | None, typer.Option(metavar="FILE", help="List none of the items in this file.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Answer --sessions on N Ray workers.")
    ] = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
    *,
    options: PrepareOptions,
) -> None:
    """List the likeliest next clicks: an id, a tab and a score on each line."""
    from narm_dist import api

    if bool(items) == bool(sessions) or bool(sessions) != bool(out):
        raise NarmError("Give either a session's items, or both --sessions FILE and --out FILE.parquet.")
    if sessions and (earlier or seconds):
        raise NarmError(
            "--earlier and --seconds go with ITEMs. With --sessions, the log's users and times are read."
        )
    wishes: dict[str, Any] = {"exclude_seen": exclude_seen, "allow": _listed(allow), "deny": _listed(deny)}
    if sessions and out:
        count = api.recommend(model, sessions, out, k, device, workers=workers, **wishes, **asdict(options))
        print(f"Wrote recommendations for {count:,} sessions to {out}")
        return
    try:
        times = None if seconds is None else list(map(float, seconds.split(",")))
        past = [next(csv.reader([line], strict=True), []) for line in earlier or []]
    except (ValueError, csv.Error) as error:
        raise NarmError(f"--seconds takes numbers, and --earlier a line of CSV: {error}.") from None
    loaded = api.load(model, device)
    # `recommend` would first set up the path that makes later answers quick.
    [answer] = loaded.recommend_many(
        [items or []], k, times=[times] if times else None, earlier=[past], **wishes
    )
    if unknown := loaded.unknown(items or []):
        outcome = "these are the most clicked items" if unknown == items else "skipped"
        print(f"Not known to the model: {', '.join(unknown)} ({outcome})", file=sys.stderr)
    lines = (f"{item}\t{score:.4f}" for item, score in zip(*answer, strict=True))
    print(json.dumps(answer._asdict()) if as_json else "\n".join(lines))


def _listed(file: str | None) -> list[str] | None:
    if file is None:
        return None
    from narm_dist.data.logs.item_lists import read_item_list
    from narm_dist.storage import locate

    return read_item_list(locate(file))


@with_reading_options
def evaluate_command(
    model: ModelArgument,
    data: Annotated[
        list[str],
        typer.Argument(
            metavar="[MODEL]... DATA|LOG...", help="More models; then a data set's test split, or whole logs."
        ),
    ],
    k: Annotated[list[int] | None, typer.Option("-k", metavar="N", help="A cutoff. May be repeated.")] = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
    *,
    options: PrepareOptions,
) -> None:
    """Score a model over the whole catalogue, or compare several on the same cases."""
    from narm_dist import api
    from narm_dist.cli.comparison import show_comparison
    from narm_dist.cli.display import plain_console
    from narm_dist.serving.saved_model import SavedModel

    models = [model, *takewhile(SavedModel.find, data)]
    if not (data := data[len(models) - 1 :]):
        raise NarmError("These are all models. After them, name a data set or a log to score them on.")
    results = api.compare(models, data, k or (), device, **asdict(options))
    if left_out := results[0].get("learnt_cases"):
        print(f"{left_out:,} test cases have been trained on, and are left out.", file=sys.stderr)
    for name, result in zip(models, results, strict=True):
        if "stand_in" in result:
            print(f"{name} has learnt these clicks, so {result['stand_in']} is scored.", file=sys.stderr)
    if not as_json:
        show_comparison(plain_console(), models, results)
    elif len(models) == 1:
        print(json.dumps(results[0], indent=2))
    else:
        print(
            json.dumps(
                [{"model": name} | result for name, result in zip(models, results, strict=True)], indent=2
            )
        )
