"""Run under `benchmarks.hosts.ISOLATED`: submits a good job and a bad one, and records what came of them."""

import json
import sys
from pathlib import Path

from benchmarks.cluster import site
from narm_dist.storage import copy_file, locate

if __name__ == "__main__":
    folder, log, *flags = sys.argv[1:]
    with site(Path(folder)) as cluster:
        copy_file(locate(log), locate("s3://shop/clicks"))
        relative = cluster.submit("s3://shop/clicks", "--out", "run")
        good = cluster.submit("s3a://shop/clicks", "--out", "s3://shop/run", *flags)
        metrics = locate("s3://shop/run/metrics.json")
        outcome = {
            "relative": [relative.returncode, relative.stdout],
            "good": [good.returncode, good.stdout],
            "metrics": json.loads(metrics.read_text()) if metrics.exists() else None,
            "scraped_workers": cluster.most("narm_workers"),
        }
    Path(folder, "outcome.json").write_text(json.dumps(outcome))
