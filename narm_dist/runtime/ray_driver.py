"""The driver process that `ray_job` starts: a job on standard input, events out on a pipe, chatter to the log."""

import json
import os
import signal
import sys
import threading
from typing import Any

from narm_dist.errors import NarmError
from narm_dist.runtime.ray_cluster import connect


def main() -> None:
    job = json.loads(sys.stdin.readline())
    events = os.fdopen(int(sys.argv[1]), "w", buffering=1)

    def tell(event: Any) -> None:
        print(json.dumps(event), file=events)

    def stop_with_the_caller() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when the caller closes the pipe, or dies
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=stop_with_the_caller, daemon=True).start()
    try:
        with connect(job["workers"] or 1) as private:
            from narm_dist.runtime.ray_train import fit

            fit(job, private, tell)
    except NarmError as error:
        tell({"kind": "failure", "text": str(error)})


if __name__ == "__main__":
    main()
