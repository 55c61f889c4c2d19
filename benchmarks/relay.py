"""Passes connections on loopback through to a server, and can play an outage of exact length."""

import socket
import socketserver
import threading
import time
from contextlib import suppress
from typing import Self

DROPPING, BUSY = b"", b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
LONG_ANSWER = 2000  # bytes


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads, block_on_close = True, False

    def __init__(self, url: str) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target = "127.0.0.1", int(url.rpartition(":")[2])
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.away_until = 0.0  # by `time.monotonic`
        self.cut_answers = 0  # so many more long ones break off in the middle
        self.excuse: bytes | None = DROPPING  # sent before closing a connection; None to say nothing at all

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(self.server.target) as upstream:
            threading.Thread(target=self.answer, args=[upstream], daemon=True).start()
            while chunk := self.request.recv(1 << 20):
                if time.monotonic() >= self.server.away_until:
                    upstream.sendall(chunk)
                elif self.server.excuse is not None:
                    self.request.sendall(self.server.excuse)
                    break
            upstream.shutdown(socket.SHUT_RDWR)

    def answer(self, upstream: socket.socket) -> None:
        with suppress(OSError):
            while chunk := upstream.recv(1 << 20):
                if self.server.cut_answers and len(chunk) > LONG_ANSWER:
                    self.server.cut_answers -= 1
                    self.request.sendall(chunk[:LONG_ANSWER])
                    break
                self.request.sendall(chunk)
            self.request.shutdown(socket.SHUT_RDWR)
