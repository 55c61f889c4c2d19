"""The driver process that `ray_job` starts: a job on standard input, events out on a pipe, chatter to the log."""

import json
import os
import shutil
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

from narm_dist.errors import NarmError
from narm_dist.runtime.job import Job
from narm_dist.runtime.ray_cluster import connect


def main() -> None:
    job, events, scratch = Job(*json.loads(sys.stdin.readline())), int(sys.argv[1]), sys.argv[2]
    os.set_inheritable(events, False)  # the caller learns of our death when the pipe closes
    stop_asked, ended = threading.Event(), threading.Event()

    def tell(event: Any) -> None:
        with suppress(BrokenPipeError), open(events, "w", closefd=False) as pipe:
            print(json.dumps(event), file=pipe)

    def obey() -> None:
        while os.read(sys.stdin.fileno(), 64):
            stop_asked.set()
        if not ended.is_set():  # the caller has closed the pipe, or died
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, lambda *_: sys.exit(1))
    threading.Thread(target=obey, daemon=True).start()
    failure = None
    try:
        with connect(job.workers[1] if job.workers else 1, scratch) as private:
            if not private:
                os.chdir("/")  # the job's own folder may be about to go; see `keeping_working_folder`
            from narm_dist.runtime.coordinator import Coordinator

            signal.signal(signal.SIGTERM, lambda *_: stop_asked.set())
            try:
                Coordinator(job, private, scratch, tell, stop_asked).run()
            finally:
                ended.set()
    except NarmError as error:
        failure = str(error)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    if failure:
        tell({"kind": "failure", "text": failure})


if __name__ == "__main__":
    main()
