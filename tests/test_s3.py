"""Outages, through a relay in front of the server that can drop connections, answer with an error or say nothing."""

import os
import time

import pytest

from benchmarks.relay import BUSY, DROPPING, Relay
from narm_dist import NarmError, pulse
from narm_dist.s3 import PatientS3
from narm_dist.storage import locate, names_in, replacing, write_file


@pytest.fixture
def relay(s3, monkeypatch):
    with Relay(os.environ["AWS_ENDPOINT_URL"]) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setattr(PatientS3, "retries", 1)  # so that no retrying but ours is at work
        PatientS3.clear_instance_cache()
        yield server
    PatientS3.clear_instance_cache()


def refusal(status, code):
    body = f"<Error><Code>{code}</Code></Error>"
    return f"HTTP/1.1 {status} No\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode()


@pytest.mark.parametrize(
    "excuse",
    [
        refusal(500, "InternalError"),
        refusal(429, ""),
        refusal(400, "Throttling"),
        refusal(400, "RequestTimeout"),
    ],
    ids=["500", "429", "throttling", "request timeout"],
)
def test_each_request_of_a_streamed_write_is_tried_again(relay, excuse):
    path, part, relay.excuse = locate("s3://shop/a/streamed"), bytes(5 << 20), excuse
    with path.fs.open(path.path, "wb", block_size=len(part)) as file:
        for content in (part, b"end"):  # the first starts an upload, and closing completes it
            relay.away_until = time.monotonic() + 0.2
            file.write(content)
    assert path.read_bytes() == part + b"end"


def test_an_answer_that_breaks_off_is_asked_for_again(relay):
    write_file(path := locate("s3://shop/a/long"), content := os.urandom(50_000))
    relay.cut_answers = 2
    with path.open("rb") as file:
        assert file.read() == content and not relay.cut_answers


@pytest.mark.parametrize("excuse", [DROPPING, BUSY, refusal(429, "")], ids=["dropping", "busy", "429"])
def test_writing_and_reading_sit_out_a_short_outage(relay, excuse, caplog):
    path, relay.excuse = locate("s3://shop/a/file"), excuse
    for request, answer in [
        (lambda: write_file(path, b"kept"), None),
        (path.is_file, True),
        (path.read_bytes, b"kept"),
    ]:
        relay.away_until = time.monotonic() + 0.6
        assert request() == answer and time.monotonic() > relay.away_until
    assert "S3 is away" in caplog.text


def test_a_long_outage_is_an_error_and_never_a_missing_file(relay, monkeypatch):
    monkeypatch.setenv("NARM_S3_RETRY_SECONDS", "0.5")
    path, relay.away_until = locate("s3://shop/a/file"), float("inf")
    for request in (path.is_file, path.exists, path.is_dir, path.read_bytes, lambda: names_in(path.parent)):
        with pytest.raises(NarmError, match="S3 has been away"):
            request()


def test_a_server_that_never_answers_is_given_up_on_and_is_no_hang(relay, monkeypatch):
    monkeypatch.setenv("NARM_S3_RETRY_SECONDS", "2")
    monkeypatch.setattr(PatientS3, "read_timeout", 1.2)
    monkeypatch.setattr(
        "narm_dist.s3.FORGET_SECONDS", 1
    )  # shorter than a try, which must not restart the clock
    relay.away_until, relay.excuse, beats = float("inf"), None, pulse.count
    with pytest.raises(NarmError, match="S3 has been away"):
        locate("s3://shop/a/file").is_file()
    assert pulse.count > beats


def test_an_upload_that_is_met_with_silence_is_sent_again(relay, monkeypatch):
    monkeypatch.setenv("NARM_S3_RETRY_SECONDS", "0.4")
    monkeypatch.setattr("narm_dist.s3.UPLOAD_SECONDS", 0.5)
    monkeypatch.setattr(PatientS3, "read_timeout", 1.2)
    path = locate("s3://shop/a/file")
    write_file(path, b"old")
    relay.away_until, relay.excuse = time.monotonic() + 0.8, None
    write_file(path, b"new")
    assert path.read_bytes() == b"new"


def test_a_refusal_is_not_retried(relay, caplog):
    relay.away_until, relay.excuse = float("inf"), b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n"
    with pytest.raises(PermissionError):
        write_file(locate("s3://shop/a/file"), b"")
    assert "S3 is away" not in caplog.text


def test_missing_credentials_are_the_users_to_fix(relay, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with pytest.raises(NarmError, match="credentials"):
        locate("s3://shop/a/file").is_file()


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_replacement_that_fails_leaves_the_old_file(place, s3, tmp_path):
    folder = locate(tmp_path if place == "disk" else "s3://shop/replacing")
    with replacing(folder / "file") as file:
        file.write(b"old")
    with pytest.raises(InterruptedError), replacing(folder / "file") as file:
        file.write(b"half of the new")
        raise InterruptedError
    assert names_in(folder) == ["file"] and (folder / "file").read_bytes() == b"old"
