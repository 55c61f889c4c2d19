"""Serves a run's events to Prometheus from the calling process, which outlasts every worker and driver.

docs/monitoring.md lists the metrics.
"""

import errno
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, Counter, Gauge, start_http_server

from narm_dist.config import Config
from narm_dist.errors import NarmError
from narm_dist.events import Event, Report, Steps, ignore, note
from narm_dist.runtime.ray_cluster import in_ray_job, node_address

USUAL_PORT = 9464
RESTART_CAUSES = ("failure", "hang", "resize")


class Metrics:
    def __init__(self, config: Config) -> None:
        self.registry = CollectorRegistry()
        self.last_progress = self.last_checkpoint = time.time()

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"narm_{name}", text, labels, registry=self.registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"narm_{name}", text, labels, registry=self.registry)

        self.loss = gauge("loss", "Mean training loss of the latest steps")
        self.speed = gauge("targets_per_second", "Targets a second in the latest steps, of all workers")
        self.targets = counter("targets", "Targets trained on")
        self.steps = counter("steps", "Optimizer steps")
        self.seconds = counter("step_seconds", "Time in steps, by worker and part", "worker", "part")
        self.memory = gauge(
            "memory_bytes", "A worker's resident memory, or what it holds of its GPU's", "worker"
        )
        self.rows = gauge("shard_rows", "Rows of the item table on a worker", "worker")
        self.workers = gauge("workers", "Workers that are running")
        self.restarts = counter("restarts", "Times that the workers were replaced", "cause")
        self.checkpoints = counter("checkpoints", "Checkpoints completed")
        self.validation = gauge("validation", "The latest validation's results, from 0 to 1", "metric")
        self.evaluating = gauge("evaluating", "1 during a validation or the test")
        self.done = gauge("progress_ratio", "Share of the run's targets that is done")
        gauge("checkpoint_interval_seconds", "checkpoint.every_seconds").set(config.checkpoint.every_seconds)
        age = gauge("checkpoint_age_seconds", "Since the state in the newest checkpoint, or since the start")
        age.set_function(lambda: max(0.0, time.time() - self.last_checkpoint))
        idle = gauge("idle_seconds", "Since the latest step or batch of evaluation, or since the start")
        idle.set_function(lambda: time.time() - self.last_progress)
        self.loss.set(float("nan"))
        for cause in RESTART_CAUSES:
            self.restarts.labels(cause)

    def observe(self, event: Event) -> None:
        match event["kind"]:
            case "steps":
                self._observe_steps(event)
            case "progress":
                self.last_progress = time.time()
                self.evaluating.set(event["name"].startswith("scoring"))
                self.done.set(event["done"] / event["total"])
            case "epoch":
                for name, value in event["record"].get("validation", {}).items():
                    if name != "cases":
                        self.validation.labels(name).set(value)
            case "checkpoint":
                self.last_checkpoint = event["time"]
                self.checkpoints.inc(event["new"])
            case "restart":
                self.restarts.labels(event["cause"]).inc()
            case "workers":
                self.workers.set(event["count"])
                self.speed.set(0)
                self.evaluating.set(0)
                self.memory.clear()
                self.rows.clear()

    def _observe_steps(self, event: Steps) -> None:
        self.loss.set(event["loss"])
        self.speed.set(event["targets"] / sum(seconds[0] for seconds in event["seconds"].values()))
        self.targets.inc(event["targets"])
        self.steps.inc(event["steps"])
        for worker, (memory, rows) in enumerate(zip(event["memory_bytes"], event["rows"], strict=True)):
            self.memory.labels(worker).set(memory)
            self.rows.labels(worker).set(rows)
            for part, seconds in event["seconds"].items():
                self.seconds.labels(worker, part).inc(seconds[worker])


@contextmanager
def monitoring(config: Config, report: Report) -> Iterator[Report]:
    """Yields the function to show each event to."""
    host, port = config.metrics.host, config.metrics.port
    if port == "none":
        yield ignore
        return
    if host == "auto":
        host = node_address() if in_ray_job() else "127.0.0.1"
    metrics = Metrics(config)
    server = _listen(host, None if port == "auto" else port, metrics.registry)
    report(note(f"Metrics at http://{f'[{host}]' if ':' in host else host}:{server.server_port}/metrics"))
    try:
        yield metrics.observe
    finally:
        with suppress(OSError):
            server.socket.shutdown(socket.SHUT_RDWR)  # wakes it, or it would notice up to half a second later
        server.shutdown()
        server.server_close()


def _listen(host: str, port: int | None, registry: CollectorRegistry) -> WSGIServer:
    try:
        return start_http_server(USUAL_PORT if port is None else port, host, registry)[0]
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(host, 0, registry)
        raise NarmError(
            f"Metrics cannot be served at {host}:{port or USUAL_PORT}: {error.strerror}. "
            "Change metrics.host or metrics.port, or set metrics.port=none."
        ) from None
