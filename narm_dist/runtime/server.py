"""`narm serve`: a model behind HTTP. docs/serving.md describes the requests."""

import asyncio
import gc
import socket
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from narm_dist.errors import NarmError
from narm_dist.events import Report, note
from narm_dist.machine import usable_cores
from narm_dist.serving.live import LiveModel
from narm_dist.storage import PathLike

MOST_BYTES, MOST_IDS, MOST_K = 1 << 18, 10_000, 1000
BODY_SECONDS = 10
MOST_THREADS = 4  # the model runs outside Python's lock, but the rest of a request does not
BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1)

Ids = Annotated[list[str | int], Field(max_length=MOST_IDS, fail_fast=True)]


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    items: Ids
    k: Annotated[int, Field(ge=1, le=MOST_K)] = 20
    exclude_seen: bool = False
    allow: Ids | None = None
    deny: Ids | None = None
    times: Annotated[list[float | datetime], Field(max_length=MOST_IDS, fail_fast=True)] | None = None
    earlier: Annotated[list[Ids], Field(max_length=MOST_IDS, fail_fast=True)] | None = None


def build_app(live: LiveModel) -> FastAPI:
    """The routes are plain ones: FastAPI's own reading of a body has no size limit."""
    quiet: Any = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)
    app, registry = FastAPI(openapi_url=None, telemetry=quiet), CollectorRegistry()
    requests = Counter(
        "narm_serve_requests", "Requests to /recommend, by status", ["status"], registry=registry
    )
    seconds = Histogram(
        "narm_serve_seconds", "To answer a request that has arrived", buckets=BUCKETS, registry=registry
    )
    registry.register(ModelMetrics(live))
    answered, pool = requests.labels(200), ThreadPoolExecutor(min(usable_cores(), MOST_THREADS))

    async def recommend(request: Request) -> Response:
        try:
            body, started = await _body(request), time.perf_counter()
            answer = await asyncio.get_running_loop().run_in_executor(pool, _answer, live, body)
        except Exception as error:
            requests.labels(getattr(error, "status_code", 500)).inc()
            raise
        answered.inc()
        seconds.observe(time.perf_counter() - started)
        return answer

    async def health(_: Request) -> Response:
        now = live.now
        return _json(
            {
                "status": "ok",
                "model": str(now.saved.folder),
                "digest": now.digest,
                "items": now.model.scorer.items,
            }
        )

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    app.add_route("/recommend", recommend, ["POST"])
    app.add_route("/healthz", health)
    app.add_route("/metrics", metrics)
    return app


async def _body(request: Request) -> bytes:
    """Gives up as soon as it is clear that the body is too large."""
    body, announced = b"", int(request.headers.get("content-length", 0))
    try:
        async with asyncio.timeout(BODY_SECONDS):
            chunks = request.stream()
            while max(announced, len(body)) <= MOST_BYTES:
                if not (chunk := await anext(chunks)):
                    return body
                body += chunk
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The body did not arrive within {BODY_SECONDS} s.") from None
    raise HTTPException(413, f"The body is too large: the limit is {MOST_BYTES:,} bytes.")


def _answer(live: LiveModel, body: bytes) -> Response:
    try:
        return _json(live.now.model.recommend(**vars(Question.model_validate_json(body)))._asdict())
    except ValidationError as error:
        raise _complaint(error) from None
    except NarmError as error:
        raise HTTPException(422, str(error)) from None


def _complaint(error: ValidationError) -> HTTPException:
    first = error.errors(include_url=False, include_input=False)[0]
    if not first["loc"]:
        return HTTPException(400, f'{first["msg"]}. Send JSON like {{"items": ["a", "b"], "k": 20}}.')
    field, *within = first["loc"]
    place = f"{str(field)[:80]}{''.join(f'[{part}]' for part in within if isinstance(part, int))}"
    rule = "An item id is text or a whole number" if within[-1:] == ["str"] else first["msg"]
    return HTTPException(422, f"{place}: {rule}.")


def _json(content: dict[str, Any]) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")


class ModelMetrics(Collector):
    def __init__(self, live: LiveModel) -> None:
        self.live = live

    def collect(self) -> Iterator[Metric]:
        live, now = self.live, self.live.now
        items = GaugeMetricFamily("narm_serve_items", "Items of the model that is served", labels=["digest"])
        items.add_metric([now.digest[:12]], now.model.scorer.items)
        yield items
        yield CounterMetricFamily("narm_serve_switches", "Times that another model took over", live.switches)
        yield CounterMetricFamily(
            "narm_serve_load_failures", "Times that the folder could not be read", live.failures
        )


class BoundedHeaders(HttpToolsProtocol):
    """The parser would collect headers without end."""

    unfinished: int | None = None  # bytes received since a request began, until its headers end

    def on_message_begin(self) -> None:
        self.unfinished = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self.unfinished = None
        super().on_headers_complete()

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self.unfinished is not None and not self.transport.is_closing():
            self.unfinished += len(data)
            if self.unfinished > MOST_BYTES:
                self.send_400_response(f"The headers are too large: the limit is {MOST_BYTES:,} bytes.")


def run_server(model: PathLike, host: str, port: int, device: str, report: Report) -> None:
    """The port is taken first, and listened on once the model is ready."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((host, port))
        except OSError as error:
            raise NarmError(
                f"Cannot listen at {host}:{port}: {error.strerror}. Change --host or --port."
            ) from None
        live = LiveModel(model, device, report)
        settings = uvicorn.Config(
            build_app(live),
            log_level="warning",
            server_header=False,
            proxy_headers=False,
            ws="none",
            http=BoundedHeaders,
        )
        sys.setswitchinterval(2e-4)  # or a model being loaded keeps requests waiting 5 ms at each turn
        gc.freeze()  # or a full collection walks all of torch's objects, while requests wait
        listener.listen(settings.backlog)
        address = f"[{host}]" if ":" in host else host
        report(note(f"Serving {live.now.saved.folder} at http://{address}:{listener.getsockname()[1]}"))
        with live.following():
            uvicorn.Server(settings).run([listener])
