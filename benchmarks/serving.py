"""How fast a model answers: one session in Python, a file of them, and over HTTP while models are switched.

python -m benchmarks.serving MODEL LOG [--rate 1000] [--seconds 20]

The sessions are the prefixes of those in LOG. Requests are sent on a fixed schedule, and a latency counts from the
moment that its request was due, so a server that falls behind cannot slow the client down.
"""

import argparse
import asyncio
import gc
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
import uvloop

import narm_dist
from benchmarks.measuring import Scoreboard, product_rate, seconds_each
from benchmarks.servers import fetch
from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation import read_sessions
from narm_dist.portable.session import network_of, output_vectors
from narm_dist.serving.filters import Wishes
from narm_dist.serving.questions import as_batch
from narm_dist.storage import PathLike

SESSIONS, CONNECTIONS = 32_768, 32


def in_python(path: Path, sessions: list[list[str]], board: Scoreboard) -> None:
    model, seconds = narm_dist.load(path, "cpu"), []
    model.warm_up()
    for session in sessions[:2000]:
        started = time.perf_counter()
        model.recommend(session)
        seconds.append(time.perf_counter() - started)
    outputs = output_vectors(network_of(model.scorer))
    board.show(
        f"One session among {len(outputs):,} items: median ms", 1e3 * float(np.median(seconds)), at_most=1
    )
    board.show("  99th percentile", 1e3 * float(np.quantile(seconds, 0.99)))
    board.show("  as a batch of one", 1e3 * seconds_each(lambda: model.recommend_many(sessions[:1]), 100))
    board.show(
        "  torch's product of one query and the catalogue",
        1e3 * seconds_each(lambda: outputs @ outputs[0], 200),
    )

    batch, lister = as_batch(sessions), model.lister(Wishes())
    rate = len(sessions) / seconds_each(lambda: model.answers(batch, 20, lister), 1)
    limit = product_rate("cpu", torch.float32) / (2 * outputs.numel())
    board.show(f"Batches, from ids to ids, on {torch.get_num_threads()} threads: sessions/s", rate)
    board.show(f"  in % of the matrix-product limit, {limit:,.0f}", 100 * rate / limit, at_least=33.3)


async def send(port: int, sessions: list[list[str]], rate: float, count: int) -> tuple[np.ndarray, int]:
    """Each request's latency, and how many failed."""
    bodies = cycle(json.dumps({"items": items, "k": 20}).encode() for items in sessions)
    latencies, failed, idle = np.empty(count), [], asyncio.LifoQueue[Any]()
    for _ in range(CONNECTIONS):
        idle.put_nowait(await asyncio.open_connection("127.0.0.1", port))

    async def request(number: int, due: float) -> None:
        (reader, writer), body = await idle.get(), next(bodies)
        if reader.at_eof():  # the server closes a connection that has been idle
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(
            b"POST /recommend HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        )
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        latencies[number] = time.perf_counter() - due
        failed.extend([number] * (not head.startswith(b"HTTP/1.1 200")))
        idle.put_nowait((reader, writer))

    started = time.perf_counter()
    async with asyncio.timeout(60 + 3 * count / rate), asyncio.TaskGroup() as tasks:
        for number in range(count):
            while time.perf_counter() < (due := started + number / rate):
                await asyncio.sleep(0.001)  # the loop's shortest. Any less, and it would spin
            tasks.create_task(request(number, due))
    return latencies, len(failed)


@contextmanager
def served(model: PathLike) -> Iterator[tuple[int, psutil.Process]]:
    """`narm serve`, once it answers: its port and its process."""
    command = [sys.executable, "-m", "narm_dist", "serve", str(model), "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            fetch(port := int(server.stdout.readline().rpartition(":")[2]), "/healthz")
            yield port, psutil.Process(server.pid)
        finally:
            server.terminate()


def over_http(path: Path, sessions: list[list[str]], rate: float, seconds: float, board: Scoreboard) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        served(narm_dist.export(path, model := Path(folder, "model"))) as (port, process),
    ):
        before, count = sum(process.cpu_times()[:2]), round(rate * seconds)
        latencies, failed = uvloop.run(send(port, sessions, rate, count))
        slowest, used = np.quantile(latencies, 0.99), sum(process.cpu_times()[:2]) - before
        board.show(f"HTTP at {rate:,.0f} requests/s: 99th percentile, ms", 1e3 * slowest, at_most=20)
        board.show("  median", 1e3 * float(np.median(latencies)))
        board.show("  the server's processor time for each", 1e3 * used / count)

        # The same weights under another manifest are loaded like any new model.
        manifest = json.loads((model / "model.json").read_text())
        (model / "next").write_text(json.dumps(manifest | {"note": "switched"}))
        (model / "next").rename(model / "model.json")
        latencies, more = uvloop.run(send(port, sessions, rate, count))
        assert "narm_serve_switches_total 1" in (fetch(port, "/metrics") or ""), "it did not switch"
        board.show("  99th percentile across a switch of models", 1e3 * np.quantile(latencies, 0.99))
        board.show("  failed requests", failed + more, at_most=0)


def measure(model: Path, log: Path, rate: float, seconds: float, board: Scoreboard) -> None:
    whole = next(read_sessions([log], PrepareOptions()))["items"].to_pylist()
    prefixes = [items[:at] for items in whole for at in range(1, len(items))]
    sessions = random.Random(0).choices(prefixes, k=SESSIONS)
    in_python(model, sessions, board)
    gc.freeze()  # a collection in the client would count as the server's latency
    over_http(model, sessions, rate, seconds, board)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("log", type=Path)
    parser.add_argument("--rate", type=float, default=1000)
    parser.add_argument("--seconds", type=float, default=20)
    arguments, board = parser.parse_args(), Scoreboard()
    measure(arguments.model, arguments.log, arguments.rate, arguments.seconds, board)
    board.finish()


if __name__ == "__main__":
    main()
