"""Times `narm prepare` on a generated CSV log, beside one bare DuckDB query that groups it into sessions.

    python -m benchmarks.prepare --clicks 20000000 --items 1000000

Each contender runs in a process of its own, which gives its peak memory. The exit status is 1 if the result
is wrong, or prepare takes over twice the query's time or over 4 GB.
"""

import argparse
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from narm_dist.data.dataset import Dataset
from narm_dist.data.logs.sql import file_literal, literal
from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation import prepare

CHUNK = 1_000_000
MOST_RATIO, MOST_GB = 2.0, 4.0


def make_chunk(number: int, settings: argparse.Namespace) -> pa.Table:
    """A million clicks in time order, with sessions of five clicks on average interleaved.

    Nine clicks in ten follow Zipf's law, and the tenth walks the catalogue so that every item occurs.
    """
    random = np.random.default_rng(number)
    clicks = number * CHUNK + np.arange(min(CHUNK, settings.clicks - number * CHUNK))
    sessions = clicks[0] + np.cumsum(random.random(len(clicks)) < 0.2)
    sessions = sessions[np.argsort(clicks + random.uniform(0, 20_000, len(clicks)))]
    sessions[clicks < settings.long_session] = 0
    ranks = np.where(
        clicks % 10, settings.items ** random.random(len(clicks)) - 1, clicks // 10 % settings.items
    )
    times = pa.array(1_700_000_000_000 + 50 * clicks)
    log = pa.table(
        {
            "session_id": sessions,
            "item_id": ranks.astype(np.int64) * 7919 % 1_000_000_007,
            "timestamp": times.cast(pa.timestamp("ms")) if settings.iso else times,
        }
    )
    return log.take(random.permutation(len(log))) if settings.shuffled else log


def generate(path: Path, settings: argparse.Namespace) -> None:
    with pyarrow.csv.CSVWriter(path, make_chunk(0, settings).schema) as writer:
        for number in range(-(-settings.clicks // CHUNK)):
            writer.write_table(make_chunk(number, settings))


def bare_query(log: Path, out: Path) -> None:
    with duckdb.connect(config={"temp_directory": f"{out}.spill"}) as db:
        db.execute(f"""SET enable_progress_bar = false;
            COPY (SELECT session_id, list(item_id ORDER BY timestamp) AS items
            FROM read_csv({file_literal(log)}) GROUP BY session_id) TO {literal(str(out))} (FORMAT parquet)""")


def ours(log: Path, out: Path) -> None:
    prepare([log], out, PrepareOptions())


def timed(work: Callable[..., None], *arguments: object) -> tuple[float, float]:
    """Seconds, and the process's peak resident GB."""
    start = time.perf_counter()
    work(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, peak / 1e9


def apart(work: Callable[..., None], *arguments: object) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(timed, work, *arguments).result()


def is_right(dataset: Dataset, settings: argparse.Namespace) -> bool:
    """Checks the counts, and that the stored sessions of the first chunk hold the clicks that were written."""
    first = make_chunk(0, settings).sort_by("timestamp").group_by("session_id", use_threads=False)
    written = dict(zip(*first.aggregate([("item_id", "list")]).to_pydict().values(), strict=True))
    ids, wanted = (
        pq.read_table(dataset.vocabulary.path)["item_id"].combine_chunks(),
        pa.array(map(str, written)),
    )
    files = dict.fromkeys(block.path for block in dataset.blocks("train"))
    tables = (pq.read_table(path, columns=["session_id", "items"]) for path in files)
    found = (table.filter(pc.is_in(table["session_id"], wanted)) for table in tables)
    sample: list[dict[str, Any]] = next((table[:2000].to_pylist() for table in found if len(table)), [])
    manifest = dataset.manifest
    targets = sum(dataset.targets(split) for split in manifest["splits"])
    return (
        targets + manifest["sessions"] == manifest["clicks"] == settings.clicks
        and len(sample) > 0
        and all(
            # The last 5% of a small log are held out, so a stored session may be a prefix.
            ids.take(row["items"]).cast(pa.int64()).to_pylist()
            == written[int(row["session_id"])][: len(row["items"])]
            for row in sample
        )
    )


def read_rate(dataset: Dataset) -> float:
    """Clicks per second from the `items` column, a row group at a time on one thread, as training reads it."""
    start, clicks = time.perf_counter(), 0
    for block in dataset.blocks("train")[:200]:
        items = pq.ParquetFile(block.path).read_row_group(block.row_group, ["items"], use_threads=False)
        clicks += block.targets + len(items)
    return clicks / (time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--clicks", type=int, default=20_000_000)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--long-session", type=int, default=0, help="give the first N clicks to one session")
    parser.add_argument("--iso", action="store_true", help="write times as ISO text, not epoch milliseconds")
    parser.add_argument("--shuffled", action="store_true", help="shuffle the rows, a million at a time")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--no-query", action="store_true", help="leave out the bare query, which needs much memory"
    )
    settings = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        log, out = Path(name) / "clicks.csv", Path(name) / "data"
        apart(generate, log, settings)
        runs: dict[str, list[tuple[float, float]]] = {"prepare": []} | (
            {} if settings.no_query else {"query": []}
        )
        for _ in range(settings.repeats):
            if "query" in runs:
                runs["query"].append(apart(bare_query, log, Path(name) / "sessions.parquet"))
            shutil.rmtree(out, ignore_errors=True)
            runs["prepare"].append(apart(ours, log, out))
        dataset = Dataset.open(out)
        right = is_right(dataset, settings)
        print("{clicks:,} clicks, {sessions:,} sessions, {items:,} items".format(**dataset.manifest))
        print(f"CSV of {log.stat().st_size / 1e9:.2f} GB; result {'right' if right else 'WRONG'}")
        print(f"reading `items` back: {read_rate(dataset) / 1e6:.0f} million clicks/s")

    seconds = {name: median(seconds for seconds, _ in results) for name, results in runs.items()}
    peaks = {name: max(peak for _, peak in results) for name, results in runs.items()}
    for name in runs:
        rate = settings.clicks / seconds[name] / 1e6
        print(f"{name}: {seconds[name]:.1f} s, {rate:.2f} million clicks/s, peak {peaks[name]:.2f} GB")
    ratio = seconds["prepare"] / seconds.get("query", seconds["prepare"])
    if "query" in runs:
        print(f"prepare takes {ratio:.2f} times as long as the query")
    return int(not right or ratio > MOST_RATIO or peaks["prepare"] > MOST_GB)


if __name__ == "__main__":
    sys.exit(main())
