"""The terminal: one progress bar, then tables. In a log, a line for each epoch instead of the bar."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.segment import Segments
from rich.table import Table

from narm_dist.events import Event, Report

LOG_SECONDS = 60  # between lines in a log during a long epoch


def plain_console(stderr: bool = False) -> Console:
    """Users' paths and ids are never taken for markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_table(console: Console, table: Table) -> None:
    """At the width that it needs, since rich would make it fit by breaking or cutting its numbers."""
    unbounded = console.options.update_width(1 << 16)
    console.print(Segments(console.render(table, unbounded)), crop=False)


def noting(event: Event) -> None:
    if event["kind"] == "note":
        print(event["text"], flush=True)


@contextmanager
def watching(console: Console) -> Iterator[Report]:
    columns = (
        TextColumn("{task.description}"),
        BarColumn(None),
        TextColumn("{task.fields[status]}"),
        TimeRemainingColumn(),
    )
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        expand=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )
    task, last_line = bar.add_task("starting", total=None, status=""), time.monotonic()

    def log(line: str) -> None:
        nonlocal last_line
        if not console.is_terminal:
            console.print(line, soft_wrap=True)
        last_line = time.monotonic()

    def report(event: Event) -> None:
        if event["kind"] == "note":
            console.print(event["text"], style="dim", soft_wrap=True)
        elif event["kind"] == "restart":
            console.print(event["text"], soft_wrap=True)
        elif event["kind"] == "progress":
            status = _status(event["loss"], event["targets_per_second"])
            bar.update(
                task, description=event["name"], completed=event["done"], total=event["total"], status=status
            )
            if time.monotonic() - last_line > LOG_SECONDS:
                log(f"{event['name']}: {status}, {event['done'] / event['total']:.0%} of the run done")
        elif event["kind"] == "epoch":
            log(_epoch_line(event["record"]))

    with bar:
        yield report


def _epoch_line(record: Mapping[str, Any]) -> str:
    line = f"{record['name']}: {_status(record['loss'], record['targets'] / record['seconds'])}"
    if scores := record.get("validation"):
        k = _cutoffs(scores)[-1]
        line += f", validation recall@{k} {100 * scores[f'recall@{k}']:.2f}, mrr@{k} {100 * scores[f'mrr@{k}']:.2f}"
    return line


def _cutoffs(metrics: Mapping[str, float]) -> list[str]:
    return [key.removeprefix("recall@") for key in metrics if key.startswith("recall@")]


def _status(loss: float, speed: float) -> str:
    return f"loss {loss:.3f}, {speed:,.0f} targets/s"


def metrics_table(by_split: Mapping[str, Mapping[str, float]]) -> Table:
    table = Table("", box=box.SIMPLE_HEAD, caption="Percent, ranked over the whole catalogue")
    for name in ("cases", "k", "Recall@k", "MRR@k", "NDCG@k"):
        table.add_column(name, justify="right")
    for split, metrics in by_split.items():
        heading = [split, f"{metrics['cases']:,}"]
        for k in _cutoffs(metrics):
            table.add_row(
                *heading, k, *(f"{100 * metrics[f'{name}@{k}']:.2f}" for name in ("recall", "mrr", "ndcg"))
            )
            heading = ["", ""]
    return table


def show_results(console: Console, path: object, metrics: Mapping[str, Any]) -> None:
    if scored := {split: metrics[split] for split in ("validation", "test") if metrics[split]}:
        print_table(console, metrics_table(scored))
    summary = "Trained on {targets:,} targets in {seconds:.1f} s, {targets_per_second:,.0f} a second."
    console.print(summary.format(**metrics["train"]), f"The run is in {path}", soft_wrap=True)


def show_plan(console: Console, plan: Mapping[str, Any]) -> None:
    console.print("{items:,} items and {targets:,} targets, on {workers} x {device}".format(**plan))
    for key, choice in plan["chosen"].items():
        console.print(f"{key} = {choice['value']}: {choice['reason']}", soft_wrap=True)
    table = Table("Memory per worker (estimate)", box=box.SIMPLE_HEAD)
    table.add_column("GB", justify="right")
    totals = {"total": sum(plan["memory_bytes"].values())}
    if (sharing := plan["workers_on_device"]) > 1:
        totals[f"for all {sharing}, if they share this machine"] = sharing * totals["total"]
    totals["the device has"] = plan["device_memory_bytes"]
    for purpose, size in (plan["memory_bytes"] | totals).items():
        table.add_row(purpose, f"{size / 1e9:.2f}")
    print_table(console, table)
    console.print(f"An epoch takes about {plan['epoch_seconds']:,.1f} s.")
    if plan["remedy"]:
        console.print(f"This does not fit. {plan['remedy']}", soft_wrap=True)
