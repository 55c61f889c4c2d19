"""`narm prepare`, its report, and its flags for the other commands that take logs."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import Field, asdict, fields
from typing import TYPE_CHECKING, Annotated, Any

import typer

from narm_dist.data.options import PrepareOptions, flag

if TYPE_CHECKING:
    from rich.console import Console

    from narm_dist.data.dataset import Dataset

Command = Callable[..., Any]


def _parameter(option: Field[Any]) -> inspect.Parameter:
    repeated = option.type == Sequence[str]
    declaration = typer.Option(
        flag(option.name),
        metavar=option.metadata["metavar"],
        help=option.metadata["help"],
        rich_help_panel="Reading logs" if option.metadata["reading"] else "Preparing",
    )
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if repeated else option.default,
        annotation=Annotated[list[str] | None if repeated else option.type, declaration],
    )


def _with_flags(command: Command, chosen: Sequence[Field[Any]]) -> Command:
    """Typer reads flags from a signature, so the wrapper's has one for each field in place of `options`."""
    # The prefix lets a command have a parameter of its own called `items`.
    flags = {f"prepare_{option.name}": option for option in chosen}

    @functools.wraps(command)
    def wrapper(**given: Any) -> Any:
        options = PrepareOptions(**{option.name: given.pop(name) for name, option in flags.items()})
        return command(**given, options=options)

    own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [parameter for parameter in own if parameter.name != "options"]
    parameters += [_parameter(option).replace(name=name) for name, option in flags.items()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def with_prepare_options(command: Command) -> Command:
    """Adds all of prepare's flags, and hands them to the command as `options`."""
    return _with_flags(command, fields(PrepareOptions))


def with_reading_options(command: Command) -> Command:
    """Adds the flags that say how to read a log, and hands them to the command as `options`."""
    return _with_flags(command, [option for option in fields(PrepareOptions) if option.metadata["reading"]])


@with_prepare_options
def prepare_command(
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help="Files, folders or globs of clicks.")],
    out: Annotated[str, typer.Option(metavar="DATA", help="Folder for the prepared data set.")],
    workers: Annotated[int | None, typer.Option(metavar="N", min=1, help="Use N Ray workers.")] = None,
    *,
    options: PrepareOptions,
) -> None:
    """Turn click logs into sessions, split by time and ready for training. New logs join those in DATA."""
    from rich.console import Console

    from narm_dist import api

    show_report(api.prepare(logs, out, workers=workers, **asdict(options)), Console())


def show_report(dataset: "Dataset", console: "Console") -> None:
    """Prints what was chosen and what came of it. Paths and column names are never taken for markup."""
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in _report_lines(dataset):
        grid.add_row(label, Text(text))
    console.print(grid)


def _report_lines(dataset: "Dataset") -> Iterator[tuple[str, str]]:
    manifest, report = dataset.manifest, dataset.manifest["report"]
    for way in report["read_as"]:
        yield "Log", way["first_file"] + (f" and {way['files'] - 1:,} more" if way["files"] > 1 else "")
        yield from ((f"  {role}", column) for role, column in way["columns"].items())
    if (archive := manifest.get("archive")) and archive["edition"] > 1:
        yield "Edition", f"{archive['edition']}, which added {archive['added_clicks']:,} clicks"
    if skipped := report.get("skipped_files"):
        yield "Skipped", f"{len(skipped):,} empty or not named like a log: {', '.join(skipped[:3])}"
    yield (
        "Read",
        "{rows:,} rows: {clicks:,} clicks, {sessions:,} sessions, {items:,} items".format(
            **manifest, **report
        ),
    )
    dropped = [f"{count:,} {reason.replace('_', ' ')}" for reason, count in manifest["dropped"].items()]
    yield "Dropped", ", ".join(dropped) or "nothing"
    if times := report["time_range"]:
        yield "Times", f"{_minute(times['first'])} to {_minute(times['last'])} UTC"
    yield (
        "Lengths",
        "median {median}, mean {mean}, 99% up to {p99:,}, longest {max:,}".format(
            **report["session_lengths"]
        ),
    )
    if features := manifest["features"]:
        kinds = ", ".join(f"{name} ({kind})" for name, kind in features["columns"].items())
        yield "Features", f"{kinds} for {features['described_items']:,} clicked items"
    for name, split in manifest["splits"].items():
        sizes = f"{dataset.targets(name):,} targets in {split['sessions']:,} sessions"
        until = f", until {_minute(split['time_range']['last'])}" if split["time_range"] else ""
        yield name.capitalize(), sizes + until
    yield "Data set", str(dataset.folder)


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")
