"""The tables that `narm evaluate` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from narm_dist.cli.display import print_table
from narm_dist.report.labels import METRICS, SLICE_TITLES, with_interval

Result = Mapping[str, Any]


def show_comparison(console: Console, names: Sequence[str], results: Sequence[Result]) -> None:
    """Models go by number, since their paths may be long."""
    several, cutoffs = (
        len(results) > 1,
        [key.partition("@")[2] for key in results[0] if key.startswith("coverage@")],
    )
    for number, name in enumerate(names if several else [], 1):
        console.print(f"Model {number}: {name}", soft_wrap=True)
    console.print(f"Percent of {results[0]['cases']:,} cases, ranked over the whole catalogue")
    table = _table("", "model", "", "95% interval", *["minus 1", "95% interval"] * several)
    for k in cutoffs:
        for name, title in METRICS.items():
            for number, result in enumerate(results, 1):
                cells = with_interval(result, f"{name}@{k}").split(" ", 1)
                if number > 1:
                    cells += with_interval(result["difference"], f"{name}@{k}", "+").split(" ", 1)
                table.add_row(f"{title}@{k}" * (number == 1), str(number), *cells)
        for number, result in enumerate(results, 1):
            coverage = f"{100 * result[f'coverage@{k}']:.2f}"
            table.add_row(
                f"Coverage@{k}" * (number == 1), str(number), coverage, end_section=number == len(results)
            )
    if not several:
        del table.columns[1]
    print_table(console, table)
    print_table(console, _slices(results, cutoffs[-1]))


def _slices(results: Sequence[Result], k: str) -> Table:
    heads = [f"Model {number}" for number in range(1, len(results) + 1)] if len(results) > 1 else ["Model"]
    table = _table(f"Recall@{k} / MRR@{k} by", "", "cases", *heads)
    for name, kinds in results[0]["slices"].items():
        for place, label in enumerate(label for label, kind in kinds.items() if kind["cases"]):
            own = (result["slices"][name][label] for result in results)
            cells = (f"{100 * kind[f'recall@{k}']:.2f} / {100 * kind[f'mrr@{k}']:5.2f}" for kind in own)
            table.add_row("" if place else SLICE_TITLES[name], label, f"{kinds[label]['cases']:,}", *cells)
    return table


def _table(first: str, *heads: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, pad_edge=False)
    for head in heads:
        table.add_column(head, justify="right")
    return table
