"""Turns Ctrl-C and SIGTERM into a request to save and stop, and passes the signal on once that is done."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

from narm_dist.errors import NarmError, Stopped
from narm_dist.events import Event, Report, note


class Interrupts:
    """A second Ctrl-C stops at once. So does any signal while no step has been taken, as there is nothing to save."""

    def __init__(self, seconds: float, report: Report) -> None:
        self.seconds, self.report = seconds, report
        self.received: int | None = None
        self.on_request: Callable[[], None] = lambda: None
        self._stepping = self._overdue = False
        self._ended = threading.Event()
        self._handlers: dict[int, Any] = {}

    def stop_asked(self) -> bool:
        return self.received is not None

    def observe(self, event: Event) -> None:
        if event["kind"] in ("progress", "workers"):
            self._stepping = event["kind"] == "progress"

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._ended.set()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self.received is not None and not (self._stepping and isinstance(error, NarmError)):
            if self._stepping and error:
                self.report(note("Stopped. The same command goes on from the last checkpoint."))
            signal.raise_signal(self.received)
        if isinstance(error, Stopped):
            raise NarmError("The run was stopped. The same command goes on from the last checkpoint.")

    def _receive(self, number: int, frame: FrameType | None) -> None:
        repeated, self.received = self.stop_asked(), self.received or number
        if not repeated and self._stepping:
            threading.Thread(target=self._count_down, args=[number], daemon=True).start()
        elif not repeated or number == signal.SIGINT or self._overdue:
            raise Stopped

    def _count_down(self, number: int) -> None:
        self.on_request()
        self.report(note(f"Saving a checkpoint, for up to {self.seconds:g} s. Ctrl-C stops at once."))
        if not self._ended.wait(self.seconds):
            self._overdue = True
            signal.pthread_kill(threading.main_thread().ident or 0, number)
