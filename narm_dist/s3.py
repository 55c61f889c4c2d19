"""s3fs, made to sit out an outage. `storage.locate` gives every `s3://` path this file system."""

import asyncio
import logging
import math
import os
import socket
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import aiohttp
import s3fs
from botocore import exceptions
from fsspec.asyn import sync, sync_wrapper
from upath.implementations.cloud import S3Path
from upath.registry import register_implementation

from narm_dist import pulse
from narm_dist.errors import NarmError
from narm_dist.storage import http_status

PATIENCE_VARIABLE, DEFAULT_PATIENCE = "NARM_S3_RETRY_SECONDS", 300
LONGEST_PAUSE, FORGET_SECONDS = 5.0, 60.0
UPLOAD_SECONDS, SLOWEST_UPLOAD = 30.0, 250e3  # an upload gets so long, and time for its bytes at this rate
# Answers below 500 that ask for another try.
_PASSING_STATUSES = (408, 429)
_PASSING_CODES = (
    *("RequestTimeout", "RequestTimeoutException", "IncompleteBody", "OperationAborted", "SlowDown"),
    *("Throttling", "ThrottlingException", "RequestThrottled", "RequestLimitExceeded", "TooManyRequests"),
    "InternalError",  # completing an upload can fail after its 200 has been sent
)
_CONNECTION_FAULTS = (
    exceptions.ConnectionError,
    aiohttp.ClientError,
    ConnectionError,
    *s3fs.core.S3_RETRYABLE_ERRORS,
)


class PatientS3(s3fs.S3FileSystem):
    """Requests share one deadline for each outage, so cleaning up after a failure does not wait all over again."""

    retries = 2  # s3fs's own, within one of our tries

    def __init__(self, *arguments: Any, **options: Any) -> None:
        # No listing is cached, because other processes write to the same folders.
        # botocore's retries would multiply s3fs's and ours, far past the deadline.
        once = {"retries": {"total_max_attempts": 1}} | options.get("config_kwargs", {})
        super().__init__(*arguments, **options | {"use_listings_cache": False, "config_kwargs": once})
        self.away_since, self.last_fault = math.inf, -math.inf
        try:
            self.patience = float(os.environ.get(PATIENCE_VARIABLE, DEFAULT_PATIENCE))
        except ValueError:
            raise NarmError(f"{PATIENCE_VARIABLE} must be a number of seconds.") from None

    async def _call_s3(self, *arguments: Any, **options: Any) -> Any:
        """The client's own time limits start only once a body has been sent."""
        limit = UPLOAD_SECONDS + len(options["Body"]) / SLOWEST_UPLOAD if "Body" in options else math.inf
        return await self._patiently(partial(super()._call_s3, *arguments, **options), limit)

    call_s3 = sync_wrapper(_call_s3)  # open files use this, and s3fs's own is bound to its own `_call_s3`

    def _open(self, *arguments: Any, **options: Any) -> Any:
        file = super()._open(*arguments, **options)
        if file.readable():
            file.cache.fetcher = partial(sync, self.loop, self._fetch, file.cache.fetcher)
        return file

    async def _fetch(self, fetch: Callable[[int, int], bytes], start: int, stop: int) -> bytes:
        """An open file reads an answer's body outside `_call_s3`."""
        return await self._patiently(partial(asyncio.to_thread, fetch, start, stop))

    async def _cat_file(self, *arguments: Any, **options: Any) -> bytes:
        """An outage can also begin while an answer's body is being read."""
        return await self._patiently(partial(super()._cat_file, *arguments, **options))

    async def _get_file(self, *arguments: Any, **options: Any) -> None:
        await self._patiently(partial(super()._get_file, *arguments, **options))

    async def _isfile(self, path: str) -> bool:
        """fsspec's own answers False on any error, so an outage would pass for a missing file."""
        try:
            return (await self._info(path))["type"] == "file"
        except FileNotFoundError:
            return False

    async def _patiently(self, request: Callable[[], Awaitable[Any]], limit: float = math.inf) -> Any:
        while True:
            started = time.monotonic()
            if started - self.last_fault > FORGET_SECONDS:
                self.away_since = math.inf
            try:
                answer = await _with_pulse(request(), partial(self._is_overdue, started, limit))
            except Exception as error:
                if _may_pass(error):
                    # An upload's limit may be longer than our patience, and it still deserves a second try.
                    since = started if limit == math.inf else time.monotonic()
                    await _with_pulse(asyncio.sleep(self._pause_after(error, since)))
                elif isinstance(error, exceptions.BotoCoreError):
                    raise NarmError(f"S3 cannot be used from {socket.gethostname()}: {error}") from error
                else:
                    if isinstance(error, OSError):  # a refusal, or a missing file, is an answer too
                        self.away_since = math.inf
                    raise
            else:
                self.away_since = math.inf
                return answer

    def _is_overdue(self, started: float, limit: float) -> bool:
        """Past an outage's deadline, a request gets a few seconds rather than all its timeouts."""
        return time.monotonic() > min(
            started + limit, max(self.away_since + self.patience, started + LONGEST_PAUSE)
        )

    def _pause_after(self, error: Exception, started: float) -> float:
        now = self.last_fault = time.monotonic()
        if self.away_since > now:
            self.away_since = started
            logging.getLogger(__name__).warning("S3 is away (%s). Retrying for %g s.", error, self.patience)
        if now - self.away_since >= self.patience:
            raise NarmError(
                f"S3 has been away for {now - self.away_since:.0f} s ({error}). Check AWS_ENDPOINT_URL and the "
                "network, and give the same command again."
            ) from None
        return min(LONGEST_PAUSE, 0.25 + (now - self.away_since) / 4)


class PatientPath(S3Path):
    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, storage_options: Mapping[str, Any]) -> PatientS3:
        return PatientS3(**storage_options)


register_implementation("s3", PatientPath, clobber=True)


async def _with_pulse(work: Awaitable[Any], is_overdue: Callable[[], bool] = lambda: False) -> Any:
    """Waiting for S3 is not a hang: it has time limits of its own."""
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=1))[0]:
            pulse.beat()
            if is_overdue():
                raise TimeoutError("no answer")
        return task.result()
    finally:
        task.cancel()


def _may_pass(error: BaseException) -> bool:
    """A lost connection or a server that is failing or busy, and not a refusal or a bad certificate."""
    if isinstance(error.__cause__, exceptions.ClientError):
        status, code = http_status(error), error.__cause__.response.get("Error", {}).get("Code")
        return status >= 500 or status in _PASSING_STATUSES or code in _PASSING_CODES
    return isinstance(error, _CONNECTION_FAULTS) and not isinstance(error, exceptions.SSLError)
