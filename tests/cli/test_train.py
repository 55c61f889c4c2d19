import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.datasets import chain_sessions, write_log
from tests.support.moments import contents
from tests.support.runs import NARM, narm

QUICK = ["--set", "train.epochs=1", "--set", "model.hidden=8"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    write_log(folder / "log.parquet", chain_sessions(600, 53))
    write_log(folder / "other.parquet", chain_sessions(500, 53, seed=1))
    pq.write_table(pq.read_table(folder / "log.parquet")[:0], folder / "empty.parquet")
    pq.write_table(pa.table({"a": [1.5], "b": [2.5]}), folder / "columns.parquet")
    assert narm("prepare", "other.parquet", "--out", "other", cwd=folder).returncode == 0
    assert narm("train", "log.parquet", "--out", "run", *QUICK, cwd=folder).returncode == 0
    return folder


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train missing.parquet --out new", "missing.parquet"),
        ("train log.parquet --item product --out new", "product"),
        ("train columns.parquet --out new", "--item"),
        ("train empty.parquet --out new", "empty.parquet"),
        ("train log.parquet --set train.epoch=1 --out new", "train.epochs"),
        ("train log.parquet --config narm-best --out new", "narm-paper"),
        ("train log.parquet --workers 0 --out new", "--workers"),
        ("train log.parquet --workers 3:2 --out new", "MIN:MAX"),
        ("train other --test log.parquet --out new", "prepared already"),
        ("train other --set train.table_learning_rate=1e38 --config narm-paper --out new", "NaN"),
        ("train log.parquet --out run", "holds another run: its model.hidden is 8, not 64"),
        (f"train other --out run {' '.join(QUICK)}", "holds another run: it has other data"),
        (f"train other.parquet --out run {' '.join(QUICK)}", "other log files"),
        ("train log.parquet --out other", "already holds"),
        ("train other --out log.parquet", "is a file"),
        ("recommend other 1", "no trained model"),
        ("recommend run", "--sessions"),
        ("recommend run 1 --deny missing.txt", "missing.txt"),
        ("train other --from other --out new", "no trained model"),
        ("train run/test --out new", "a part of a run"),
        ("export run --out other", "not an exported model"),
        ("publish run/model --to new", "no test clicks"),
        ("publish --to new", "--rollback"),
        ("publish --rollback --to new", "Nothing is published"),
        ("publish run --to new --keep 1", "--keep"),
        ("serve other --port 0", "no trained model"),
        ("plan log.parquet", "narm prepare"),
    ],
)
def test_a_mistake_gives_one_message_and_changes_nothing(folder, arguments, cause):
    before, result = contents(folder), narm(*arguments.split(), cwd=folder)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1 and cause in result.stderr
    assert contents(folder) == before


def test_the_same_command_again_shows_the_finished_run(folder):
    before, result = contents(folder), narm("train", "log.parquet", "--out", "run", *QUICK, cwd=folder)
    assert result.returncode == 0 and "already, finished" in result.stdout and "Recall@k" in result.stdout
    assert contents(folder) == before


def test_the_environment_can_stand_in_for_the_arguments(folder, tmp_path):
    given = {"NARM_DATA": str(folder / "other"), "NARM_OUT": str(tmp_path), "NARM_CONFIG": "narm-paper"}
    given |= {"NARM_WORKERS": "1:1", "NARM_SET": "train.epochs=7 seed=5 'evaluation.cutoffs=[3, 4]'"}
    assert narm("train", *QUICK, env=given).returncode == 0
    settings = json.loads((tmp_path / "run.json").read_text())["settings"]
    keys = "train.epochs", "seed", "evaluation.cutoffs", "model.history"
    assert [settings[key] for key in keys] == [1, 5, [3, 4], 19]


def test_metrics_json_counts_every_pass(folder):
    metrics = json.loads((folder / "run/metrics.json").read_text())
    train, *catch_up = (epoch["targets"] for epoch in metrics["train"]["epochs"])
    assert (held_out := metrics["validation"]["cases"]) in catch_up
    assert train + held_out + metrics["test"]["cases"] == sum(len(s) - 1 for s in chain_sessions(600, 53))
    assert metrics["train"]["targets"] == train + sum(catch_up)
    assert metrics["train"]["targets_per_second"] == metrics["train"]["targets"] / metrics["train"]["seconds"]


def test_plan_foretells_the_choices_of_train(folder):
    planned = json.loads(narm("plan", folder / "run/data", "--json", *QUICK).stdout)
    assert planned["chosen"].pop("train.catch_up")  # which is settled before any worker starts
    assert planned["chosen"] == json.loads((folder / "run/metrics.json").read_text())["chosen"]
    assert "item table" in narm("plan", folder / "other").stdout


def test_the_demo_shows_a_bar_then_results_and_learns_the_shop(tmp_path):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [*NARM, "demo"], cwd=tmp_path, stdout=terminal, stderr=terminal, env=environment
    ) as demo:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux says that the terminal has closed
            while chunk := os.read(screen, 65536):
                shown += chunk
    assert demo.returncode == 0
    assert all(
        part in shown.decode() for part in ("━", "targets/s", "Recall@k", "birch-lens:\r\n  birch-tripod")
    )
    assert b"validation recall" not in shown and b"Warning" not in shown


def test_help_imports_no_heavy_library():
    imported = subprocess.run(
        [sys.executable, "-X", "importtime", *NARM[1:], "--help"], capture_output=True, text=True
    )
    modules = {line.split("|")[-1].strip() for line in imported.stderr.splitlines()}
    assert "train" in imported.stdout and not modules & {
        "torch",
        "numpy",
        "pyarrow",
        "ray",
        "duckdb",
        "pydantic",
    }


def test_a_local_run_imports_neither_ray_nor_torchs_compiler(folder, tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        *NARM[1:],
        "train",
        folder / "run/data",
        "--out",
        tmp_path,
        *QUICK,
    ]
    imported = subprocess.run(
        [*command, "--set=train.device=cpu"], capture_output=True, text=True, check=True
    ).stderr
    modules = {line.split("|")[-1].strip() for line in imported.splitlines()}
    assert "torch" in modules and not modules & {"ray", "deepspeed", "torch._dynamo"}
