"""Baselines and a hybrid through the commands: training, serving, comparing, and the report."""

import json
import re
from collections import Counter
from html.parser import HTMLParser

import pytest

import narm_dist
from narm_dist.cli.main import main
from tests.support.datasets import chain_sessions, write_log

SETTINGS = {"model": {"embedding": 10, "hidden": 7, "history": 5}, "train.epochs": 2, "metrics.port": "none"}
NAMES = {"pop": "pop", "session-knn": "knn", "hybrid": "<img src=x> & [bold]"}
TRAIN, TEST = chain_sessions(1000, 53), chain_sessions(60, 55, seed=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate")
    train, test = write_log(folder / "train.parquet", TRAIN), write_log(folder / "test.parquet", TEST)
    dataset = narm_dist.prepare(train, folder / "data", test=test, validation_share=0.48)
    for preset, name in NAMES.items():
        narm_dist.train(dataset, folder / name, preset, SETTINGS)
    return folder


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def printed(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main(["evaluate", *map(str, arguments)])
    return ended.value.code or capsys.readouterr().out


def test_no_number_is_broken_however_many_models_share_a_narrow_terminal(folder, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    arguments = *(folder / name for name in NAMES.values()), folder / "data"
    results, shown = json.loads(printed(capsys, *arguments, "--json")), printed(capsys, *arguments)
    kinds = [kind for result in results for kind in result["slices"]["target"].values()]
    assert all(f"{100 * kind['recall@20']:.2f} / {100 * kind['mrr@20']:5.2f}" in shown for kind in kinds)


def test_pop_counts_the_validation_slice_too(folder):
    clicks = Counter(item for session in TRAIN for item in session)
    items = narm_dist.load(folder / "pop").recommend([5], k=53).items
    assert [clicks[item] for item in items] == sorted(clicks.values(), reverse=True)


def test_saved_models_score_side_by_side_as_they_did_in_their_runs(folder, capsys):
    runs = [folder / name for name in NAMES.values()]
    for run, result in zip(
        runs, json.loads(printed(capsys, *runs, folder / "test.parquet", "--json")), strict=True
    ):
        test = metrics_of(run)["test"]
        assert result["model"] == str(run) and {key: result[key] for key in test} == pytest.approx(test)
    assert result["difference"]["intervals"]["mrr@20"][0] > 0.1
    text = printed(capsys, *runs, folder / "data")
    assert NAMES["hybrid"] in text and f"{100 * result['mrr@20']:.2f}" in text and "repeat" in text
    assert "name a data set" in printed(capsys, *runs)


def test_choices_are_recorded_saved_and_blind_to_the_test_split(folder, tmp_path):
    run = folder / NAMES["hybrid"]
    chosen, config = metrics_of(run)["chosen"], json.loads((run / "model/model.json").read_text())["config"]
    assert config["hybrid"]["weight"] == chosen["hybrid.weight"]["value"] > 0
    assert config["model"]["repeat_bias"] == chosen["model.repeat_bias"]["value"]
    other = write_log(tmp_path / "test.parquet", [[item] * 4 for item in range(53)])
    again = narm_dist.train(
        folder / "train.parquet", tmp_path / "run", "hybrid", SETTINGS, test=other, validation_share=0.48
    )
    assert again.metrics["chosen"] == chosen and again.metrics["validation"] == metrics_of(run)["validation"]


def test_a_run_resumed_in_the_catch_up_keeps_its_choices(folder, tmp_path):
    def interrupt(event):
        if event["kind"] == "epoch" and event["record"]["name"].startswith("catch-up"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        narm_dist.train(
            folder / "data", tmp_path, "hybrid", SETTINGS | {"checkpoint.every_seconds": 0}, report=interrupt
        )
    resumed, unbroken = (
        narm_dist.train(folder / "data", tmp_path, "hybrid", SETTINGS),
        metrics_of(folder / NAMES["hybrid"]),
    )
    assert "tuning" not in resumed.metrics["stage_seconds"]
    assert all(resumed.metrics[key] == unbroken[key] for key in ("chosen", "validation", "test"))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = Counter(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f"{data}\n"


@pytest.mark.parametrize(("preset", "charts"), [("hybrid", 9), ("pop", 6)])
def test_the_report_shows_the_runs_figures_and_fetches_nothing(folder, preset, charts):
    page, metrics = Page(folder / NAMES[preset] / "report.html"), metrics_of(folder / NAMES[preset])
    assert page.links == ["data:,"] and not page.tags["script"] and not re.search(r"url\(|@import", page.text)
    assert page.tags["svg"] == charts and NAMES[preset] in page.text and "scoring test" in page.text
    assert list(metrics["comparison"]) == ["model", "pop", "s-pop", "item-knn"]
    for name, result in metrics["comparison"].items():
        assert f"{name}\n{100 * result['recall@20']:.2f} [" in page.text
        assert f"{name}, new: {100 * result['slices']['target']['new']['mrr@20']:.2f}" in page.text
