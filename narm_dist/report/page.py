"""The page, from a run's config and its `metrics.json` alone."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from narm_dist.config import Config
from narm_dist.report.charts import bar_chart, line_chart
from narm_dist.report.labels import METRICS, NETWORKS, SLICE_TITLES, with_interval

Document = Mapping[str, Any]
STYLE = """
:root{color-scheme:light dark;--ink:#1c2430;--faint:#667085;--rule:#dfe3ea;--paper:#fff}
@media(prefers-color-scheme:dark){:root{--ink:#e4e8ef;--faint:#98a2b3;--rule:#333b48;--paper:#14181f}}
body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--paper);max-width:1040px;margin:auto;
padding:16px 20px 48px}
h1{overflow-wrap:anywhere;margin-bottom:0}h2{margin:36px 0 4px;font-size:19px}p{color:var(--faint);margin:4px 0 12px}
.charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(420px,100%),1fr));gap:20px 32px;
align-items:end}
figure{margin:0}figcaption b{display:block}figcaption span{margin-right:14px;font-size:13px;white-space:nowrap}
i{display:inline-block;height:10px;width:10px;margin-right:5px;background:currentColor}td i{min-width:1px}
text{font-size:12px;fill:var(--ink)}.faint text{fill:var(--faint);font-size:11px}.grid{stroke:var(--rule)}
rect,circle{fill:currentColor}polyline{fill:none;stroke:currentColor;stroke-width:2}
.s0{color:#2374d9}.s1{color:#9aa3b2}.s2{color:#e69f00}.s3{color:#009e73}
.wide{overflow-x:auto}table{border-collapse:collapse;font-variant-numeric:tabular-nums}
td,th{padding:5px 28px 5px 0;text-align:left;border-bottom:1px solid var(--rule);white-space:nowrap}
summary{margin:12px 0;cursor:pointer}
"""


def report_page(name: str, config: Config, metrics: Document) -> str:
    k, train = max(config.evaluation.cutoffs), metrics["train"]
    sections = [
        f"<h1>{escape(name)}</h1><p>{escape(_description(config))}: {train['targets']:,} targets in "
        f"{train['seconds']:,.1f} s, on {train['workers']} worker{'s' * (train['workers'] > 1)}.</p>",
        _test(metrics["comparison"], k),
        _curves(train["epochs"], k),
        _slices(metrics["comparison"], k),
        _time(metrics["stage_seconds"]),
        _settings(config, metrics["chosen"]),
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{escape(name)}: narm-dist report</title><style>{STYLE}</style></head><body>\n"
        + "\n".join(sections)
        + "\n</body></html>\n"
    )


def _description(config: Config) -> str:
    if not config.has_network:
        return f"The {config.baseline.kind} baseline"
    network, form = NETWORKS[config.model.encoder], config.hybrid.form
    return network if form == "none" else f"A {form} hybrid of {network} and {config.baseline.kind}"


def _test(comparison: Document | None, k: int) -> str:
    if not comparison:
        return "<h2>Test</h2><p>This data set has no test split.</p>"
    rows = (
        [
            name,
            *(with_interval(result, f"{key}@{k}") for key in METRICS),
            f"{100 * result[f'coverage@{k}']:.2f}",
        ]
        for name, result in comparison.items()
    )
    return (
        f"<h2>Test</h2><p>Percent of {comparison['model']['cases']:,} cases, ranked over the whole catalogue, with 95% "
        "intervals from resampling sessions. Coverage is the share of items that are ever listed.</p>"
        + _table(["", *(f"{title}@{k}" for title in (*METRICS.values(), "Coverage"))], map(_cells, rows))
    )


def _curves(epochs: Sequence[Document], k: int) -> str:
    if not epochs:
        return ""
    labels = [str(n) for n in range(1, len(epochs) + 1)]
    losses = {
        kind: [epoch["loss"] if epoch["name"].startswith(kind) else None for epoch in epochs]
        for kind in dict.fromkeys(epoch["name"].rpartition(" ")[0] for epoch in epochs)
    }
    charts = [line_chart("Training loss", labels, losses, "pass")]
    last = max((n for n, epoch in enumerate(epochs, 1) if "validation" in epoch), default=0)
    for key in ("recall", "mrr") if last else ():
        values = [100 * e["validation"][f"{key}@{k}"] if "validation" in e else None for e in epochs[:last]]
        charts.append(
            line_chart(f"Validation {METRICS[key]}@{k}", labels[:last], {"validation": values}, "epoch")
        )
    return f'<h2>Learning curves</h2><div class="charts">{"".join(charts)}</div>'


def _slices(comparison: Document | None, k: int) -> str:
    if not comparison:
        return ""
    charts = []
    for name, kinds in comparison["model"]["slices"].items():
        labels = [label for label, kind in kinds.items() if kind["cases"]]
        for key in ("recall", "mrr"):
            series = {
                model: [100 * result["slices"][name][label][f"{key}@{k}"] for label in labels]
                for model, result in comparison.items()
            }
            cases = [f"{kinds[label]['cases']:,}" for label in labels]
            charts.append(bar_chart(f"{METRICS[key]}@{k} by {SLICE_TITLES[name]}", labels, series, cases))
    return (
        "<h2>Which cases it gets right</h2><p>On the test split, with the number of cases under each kind.</p>"
        f'<div class="charts">{"".join(charts)}</div>'
    )


def _time(seconds: Mapping[str, float]) -> str:
    total = sum(seconds.values())
    rows = (
        [
            *_cells([name, f"{spent:,.1f}", f"{spent / total:.0%}"]),
            f'<i class="s0" style="width:{360 * spent / total:.0f}px"></i>',
        ]
        for name, spent in sorted(seconds.items(), key=lambda item: -item[1])
        if spent
    )
    return (
        "<h2>Where the time went</h2><p>After the data was prepared; in a resumed run, since its last start.</p>"
        + _table(["", "Seconds", "Share", ""], rows)
    )


def _settings(config: Config, chosen: Document) -> str:
    rows = ([key, choice["value"], choice["reason"]] for key, choice in chosen.items())
    everything = _table(["Key", "Value"], map(_cells, config.flat().items()))
    return (
        "<h2>Settings</h2>"
        + (_table(["Chosen by the run", "Value", "Reason"], map(_cells, rows)) if chosen else "")
        + f"<details><summary>All settings</summary>{everything}</details>"
    )


def _cells(values: Iterable[object]) -> list[str]:
    return [escape(str(value)) for value in values]


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML already."""
    head = "".join(f"<th>{cell}</th>" for cell in _cells(heads))
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'
