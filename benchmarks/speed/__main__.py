"""python -m benchmarks.speed --data FOLDER [--only PART...]"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed import answers, commands, evaluation, plan, scale, start, training
from benchmarks.speed.bench import Bench

PARTS = {
    "peer": training.beside_recbole,
    "presets": training.beside_floors,
    "workers": scale.workers,
    "scale": scale.sizes,
    "epochs": scale.whole_epochs,
    "evaluation": evaluation.exact,
    "answers": answers.each_model,
    "start": start.first_step,
    "plan": plan.against_runs,
    "commands": commands.each_interface,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds a folder for each public set")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--recbole-python", type=Path, help="of an environment that has RecBole already")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(arguments.data.absolute(), Path(work), arguments.recbole_python)
        for part in arguments.only:
            print(f"== {part}")
            PARTS[part](bench)
    bench.board.finish()


if __name__ == "__main__":
    main()
