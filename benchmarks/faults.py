"""Does seeded harm to runs on a real Ray cluster and a real S3 server, and checks that they lose nothing.

unshare --map-root-user --mount python -m benchmarks.faults [--faults 50] [--seed 0]

`unshare` lets it mount a small disk to fill. A fault counts as survived if the command goes on by itself, or stops
with one message and goes on when given again; and the run then ends with the weights and the target count of an
unbroken one.
"""

import argparse
import json
import math
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from upath import UPath

import narm_dist
from benchmarks.command import Training, table_error
from benchmarks.generated import generate
from benchmarks.relay import BUSY, DROPPING, Relay
from benchmarks.servers import Cluster, Seaweed, kill, named, wait_for
from narm_dist.storage import locate, names_in

SETTINGS = {
    "model.embedding": 32,
    "model.hidden": 32,
    "model.embedding_dropout": 0,
    "model.hidden_dropout": 0,
    "loss.kind": "sampled",
    "loss.negatives": 128,
    "train.device": "cpu",
    "train.precision": "fp32",
    "train.batch_size": 256,
    "train.patience": 0,
    "train.catch_up": 2,
    "train.zero_stage": 1,
    "checkpoint.every_seconds": 1,
    "recovery.hang_seconds": 10,
}
ITEMS, TARGETS, HELD_OUT = 100_000, 30_000, 4_000
S3_PATIENCE = 20
TOLERANCE = 1e-3  # of the table's largest value
MOMENTS = ("stepping", "saving", "evaluating", "starting")


@dataclass
class Victim:
    """One run, and the harms that can be done to it. Each method listed below the class is a fault."""

    cluster: Cluster
    s3: Relay | None
    data: UPath
    out: UPath
    log: Path
    chance: random.Random
    settings: dict[str, object]
    workers: str

    def __post_init__(self) -> None:
        self._give_command()

    def worker_killed(self) -> None:
        kill([self.chance.choice(wait_for(self.cluster.workers, "a worker"))])

    def worker_frozen(self) -> None:
        worker = self.chance.choice(wait_for(self.cluster.workers, "a worker"))
        worker.suspend()
        wait_for(lambda: not worker.is_running(), "the frozen worker to be ended", 400)

    def node_killed(self) -> None:
        self.cluster.kill_node(self.chance.choice(list(self.cluster.nodes)))
        time.sleep(self.chance.uniform(0, 20))
        self.cluster.add_node()

    def driver_killed(self) -> None:
        kill(wait_for(lambda: named("ray_driver", self.command.process.pid), "the driver"))

    def command_killed(self) -> None:
        self.command.process.kill()
        self.command.process.wait()
        self._give_command()

    def command_terminated(self) -> None:
        self.command.process.terminate()
        assert self.command.process.wait() in (0, 128 + signal.SIGTERM), self.command.output()
        self._give_command()

    def shard_truncated(self) -> None:
        self.command.wait_until("checkpoints_total", 1)
        self.command.process.kill()
        self.command.process.wait()
        wait_for(lambda: not self.cluster.workers(), "the workers to end")
        folder = max(self._checkpoints(complete=True), key=lambda path: ("catch-up" in path.name, path.name))
        shard = (
            folder / self.chance.choice(json.loads((folder / "checkpoint.json").read_text())["table"])["file"]
        )
        content = shard.read_bytes()
        shard.write_bytes(content[: self.chance.randrange(len(content))])
        self._give_command()
        if self.command.wait_until("steps_total"):
            assert f"{shard} is damaged" in self.command.output(), self.command.output()

    def disk_full(self) -> None:
        filler = Path(self.out.parent.path, "filler")
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        self._expect_a_clear_stop("No space left", filler.unlink)

    def s3_away_briefly(self) -> None:
        time.sleep(self._take_s3_away(self.chance.uniform(2, S3_PATIENCE / 2)))

    def s3_away_for_long(self) -> None:
        self._take_s3_away(math.inf)
        self._expect_a_clear_stop("S3 has been away", lambda: self._take_s3_away(0))

    def _take_s3_away(self, seconds: float) -> float:
        """It drops connections, answers that it is busy, or says nothing."""
        assert self.s3
        self.s3.excuse, self.s3.away_until = (
            self.chance.choice([DROPPING, BUSY, None]),
            time.monotonic() + seconds,
        )
        return seconds

    def _expect_a_clear_stop(self, cause: str, mend: Callable[[], object]) -> None:
        status, output = self.command.process.wait(600), self.command.output()
        mend()
        last_line = output.splitlines()[-1]
        assert status == 0 or (last_line.startswith("Error: ") and cause in last_line), output
        assert "Traceback" not in output, output
        self._give_command()

    def _give_command(self) -> None:
        environment = self.cluster.environment | {"RAY_ADDRESS": self.cluster.address}
        self.command = Training(
            [self.data, "--out", self.out, "--ray", "--workers", self.workers],
            self.settings,
            self.log,
            environment,
        )

    def _checkpoints(self, complete: bool) -> list[UPath]:
        folders = [self.out / "checkpoints" / name for name in names_in(self.out / "checkpoints")]
        return [f for f in folders if (names := names_in(f)) and ("checkpoint.json" in names) == complete]

    def wait_for_moment(self, moment: str) -> bool:
        """False if the run finishes first."""
        command = self.command
        if not command.wait_until("checkpoints_total", command.metric("checkpoints_total"), 600):
            return False  # each fault comes after a new checkpoint, which shows that the last was overcome
        if moment == "saving":
            wait_for(lambda: command.has_ended() or self._checkpoints(complete=False), "a save", every=0.01)
        elif moment == "evaluating":
            command.wait_until("evaluating")
        elif moment == "starting":
            self.command_killed()
            wait_for(lambda: self.command.has_ended() or self.cluster.workers(), "workers", 240)
        time.sleep(self.chance.uniform(0, {"stepping": 2, "starting": 6}.get(moment, 0.02)))
        return not self.command.has_ended() and self.command.metric("progress_ratio") < 0.97


ANYWHERE = [Victim.worker_killed, Victim.node_killed, Victim.driver_killed, Victim.worker_frozen]
ANYWHERE += [Victim.command_killed, Victim.command_terminated, Victim.shard_truncated]
ON_DISK, ON_S3 = [Victim.disk_full], [Victim.s3_away_briefly, Victim.s3_away_for_long]
Fault = tuple[Callable[[Victim], None], str]


def draw(count: int, chance: random.Random) -> list[Fault]:
    """Every kind as often as every other, each at the moments in turn."""
    kinds = ANYWHERE + ON_DISK + ON_S3
    faults = [(kinds[n % len(kinds)], MOMENTS[(n + n // len(kinds)) % len(MOMENTS)]) for n in range(count)]
    return chance.sample(faults, count)


def survive(
    faults: list[Fault],
    cluster: Cluster,
    s3: Relay | None,
    work: Path,
    disk: Path,
    seed: int,
    epochs: int = 5,
    workers: str = "1:2",
) -> int:
    """Does the faults to as many runs as that takes, by turns on `disk` and on S3. Returns how many were survived."""
    dataset = generate(work / "data", ITEMS, TARGETS, HELD_OUT, HELD_OUT)
    settings = SETTINGS | {"train.epochs": epochs}
    unbroken = narm_dist.train(dataset, work / "unbroken", settings=settings)
    places = [(dataset.folder, locate(disk), ON_S3)]
    if s3:
        locate("s3://shop").fs.put(str(dataset.folder), "shop/data", recursive=True)
        places.append((locate("s3://shop/data"), locate("s3://shop"), ON_DISK))
    chance, waiting, survived = random.Random(seed), list(faults), 0
    for number in range(2 * len(faults)):
        data, parent, impossible = places[number % len(places)]
        if not (possible := [fault for fault in waiting if fault[0] not in impossible]):
            continue
        victim, done = (
            Victim(
                cluster,
                s3,
                data,
                parent / f"run{number}",
                work / f"run{number}.log",
                chance,
                settings,
                workers,
            ),
            0,
        )
        try:
            for harm, moment in possible:
                if not victim.wait_for_moment(moment):
                    break
                print(f"{victim.out}: {harm.__name__.replace('_', ' ')} while {moment}", flush=True)
                waiting.remove((harm, moment))
                harm(victim)
                done += 1
            assert victim.command.process.wait(600) == 0, victim.command.output()
        finally:
            victim.command.__exit__()
        targets = json.loads((victim.out / "metrics.json").read_text())["train"]["targets"]
        error = table_error(victim.out, unbroken.path)
        whole = error < TOLERANCE and targets == unbroken.metrics["train"]["targets"]
        print(
            f"{victim.out}: {targets:,} targets, weights off by {error:.0e}: {'whole' if whole else 'WRONG'}"
        )
        survived += done * whole
        if not parent.protocol:
            shutil.rmtree(victim.out.path)
    return survived


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    work = Path(tempfile.mkdtemp(prefix="narm-faults-"))
    print(f"The logs are in {work}, and stay there if a fault is not survived.")
    with ExitStack() as stack:
        (disk := work / "disk").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", disk], check=True)
        stack.callback(lambda: subprocess.run(["umount", "--lazy", disk]))
        variables = stack.enter_context(Seaweed(work / "s3")).environment
        s3 = stack.enter_context(Relay(variables["AWS_ENDPOINT_URL"]))
        variables = variables | {"AWS_ENDPOINT_URL": s3.url, "NARM_S3_RETRY_SECONDS": str(S3_PATIENCE)}
        stack.enter_context(mock.patch.dict(os.environ, variables))
        cluster = stack.enter_context(Cluster(work / "cluster", {}))
        faults = draw(arguments.faults, random.Random(arguments.seed))
        survived = survive(faults, cluster, s3, work, disk, arguments.seed)
    print(f"Survived {survived} of {len(faults)}.")
    if survived < len(faults):
        raise SystemExit(1)
    shutil.rmtree(work)


if __name__ == "__main__":
    main()
