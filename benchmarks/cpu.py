"""Times `narm-paper` beside RecBole's NARM on Diginetica, on the same cores, in one run.

python -m benchmarks.cpu --data FOLDER
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import narm_dist

# isort: split
import torch

from benchmarks.measuring import Scoreboard, product_rate, standard_split
from narm_dist.config import load_config
from narm_dist.data.blocks import read_split
from narm_dist.data.dataset import Dataset, Split
from narm_dist.data.histories import every_prefix
from narm_dist.records import Reading
from narm_dist.training.sizing import Hardware, Size

HERE = Path(__file__).resolve().parent
RECBOLE_STEPS = 60
# The loss, the precision, and the least that we mean to be over RecBole.
VARIANTS = [("full", "fp32", 5), ("full", "bf16", 10), ("sampled", "fp32", 30)]


def recbole_python(given: Path | None) -> Path:
    """Makes RecBole's environment on first use."""
    if given:
        return given.absolute()
    folder = HERE.parent / ".venv-recbole"
    if not (folder / "installed").exists():
        subprocess.check_call([sys.executable, "-m", "venv", folder])
        subprocess.check_call([folder / "bin/pip", "install", "-q", "-r", HERE / "recbole-requirements.txt"])
        (folder / "installed").touch()
    return folder / "bin/python"


def recbole_speed(python: Path, dataset: Dataset, work: Path) -> float:
    (work / "prefixes").mkdir()
    files: dict[str, Split] = {"train": "train", "valid": "validation", "test": "validation"}
    for name, split in files.items():
        lines = ["session_id:token\titem_id_list:token_seq\titem_id:token"]
        for sessions in read_split(dataset, split):
            histories = every_prefix(sessions, Reading(19))
            clicks = list(map(str, histories.clicks))
            for end, span in zip(histories.end.tolist(), histories.span.tolist(), strict=True):
                lines.append(f"{len(lines)}\t{' '.join(clicks[end - span : end])}\t{clicks[end]}")
        (work / "prefixes" / f"prefixes.{name}.inter").write_text("\n".join(lines))
    command = [python, "-P", HERE / "recbole_narm.py", work, RECBOLE_STEPS, torch.get_num_threads()]
    ran = subprocess.run(list(map(str, command)), cwd=work, capture_output=True, text=True)
    if ran.returncode:
        raise SystemExit(f"RecBole failed:\n{ran.stderr}")
    result = json.loads(ran.stdout.splitlines()[-1])
    assert result["items"] == dataset.known_items("validation"), "both must score the same catalogue"
    return result["targets_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds diginetica/{train,test}.parquet")
    parser.add_argument("--recbole-python", type=Path, help="of an environment that has RecBole already")
    arguments, board, hardware = parser.parse_args(), Scoreboard(), Hardware.of(torch.device("cpu"))
    python = recbole_python(arguments.recbole_python)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        dataset = standard_split(arguments.data, "diginetica", work)
        peer = recbole_speed(python, dataset, work)
        board.show(f"RecBole 1.2.1 NARM, {torch.get_num_threads()} threads: targets/s", peer)
        for kind, precision, goal in VARIANTS:
            if precision == "bf16" and not hardware.has_bf16:
                print("This CPU has no bf16 instructions, so bf16 is not timed.")
                continue
            settings = {
                "loss.kind": kind,
                "train": {"precision": precision, "epochs": 1, "catch_up": 0, "device": "cpu"},
            }
            run = narm_dist.train(dataset, work / f"{kind}-{precision}", "narm-paper", settings)
            speed = run.metrics["train"]["targets_per_second"]
            rate = product_rate("cpu", torch.bfloat16 if precision == "bf16" else torch.float32)
            size = Size(load_config("narm-paper", settings), dataset.known_items("validation"), hardware)
            board.show(f"narm-paper, {kind} softmax, {precision}, a whole epoch: targets/s", speed)
            board.show(f"  {kind}, {precision}, over RecBole", speed / peer, at_least=goal)
            board.show(
                f"  share of the matrix-product limit ({rate / 1e9:,.0f} GFLOP/s), %",
                100 * speed * size.operations() / rate,
            )
    board.finish()


if __name__ == "__main__":
    main()
