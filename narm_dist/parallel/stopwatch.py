"""Adds up the time of many short stretches, without waiting for a GPU."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.marks: list[list[torch.cuda.Event]] = []

    @contextmanager
    def timing(self, on_gpu: bool = False) -> Iterator[None]:
        """A call to a GPU returns at once, so there the stretch is marked in its stream."""
        if on_gpu:
            marks = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
            marks[0].record()
            yield
            marks[1].record()
            self.marks.append(marks)
        else:
            started = time.perf_counter()
            yield
            self.seconds += time.perf_counter() - started

    def take(self) -> float:
        """The seconds since the last call."""
        seconds, marks, self.seconds, self.marks = self.seconds, self.marks, 0.0, []
        for start, end in marks:
            end.synchronize()
            seconds += start.elapsed_time(end) / 1e3
        return seconds
