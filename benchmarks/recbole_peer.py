"""The peer: RecBole's NARM, in an environment of its own."""

import json
import shutil
import subprocess
from pathlib import Path

import torch

from narm_dist.data.blocks import read_split
from narm_dist.data.dataset import Dataset, Split
from narm_dist.data.histories import every_prefix
from narm_dist.records import Reading

HERE = Path(__file__).resolve().parent
RECBOLE_STEPS = 60
PYTHON = "python3.11"  # the newest for which the Ray that it pins has a build


def recbole_python(given: Path | None) -> Path:
    """Makes RecBole's environment on first use."""
    if given:
        return given.absolute()
    folder = HERE.parent / ".venv-recbole"
    if not (folder / "installed").exists():
        if not (python := shutil.which(PYTHON)):
            raise SystemExit(
                f"RecBole needs {PYTHON} on PATH, or an environment named with --recbole-python."
            )
        subprocess.check_call([python, "-m", "venv", "--clear", folder])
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
