"""Workers on one machine, joined in pairs by Unix sockets.

The caller's own thread moves the bytes. gloo passes each message between three threads, which must first win a core
from the workers.
"""

import os
import select
import socket
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

BUFFER_BYTES = 4 << 20  # asked for; the system may allow less


class Sockets(NamedTuple):
    # Descriptors by rank. They stay open as long as the process, so a worker's error is never taken for its death.
    peers: dict[int, int]

    @classmethod
    def join(cls, stem: str, rank: int, size: int, barrier: Callable[[], object]) -> "Sockets":
        """A collective. `stem` is a short path, in a folder that only this user can enter."""
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{stem}-{rank}")
            listener.listen(size)
            barrier()
            peers = {other: socket.socket(socket.AF_UNIX) for other in range(rank)}
            for other, peer in peers.items():
                peer.connect(f"{stem}-{other}")
                peer.sendall(rank.to_bytes(4))
            for peer in (listener.accept()[0] for _ in range(rank + 1, size)):
                peers[int.from_bytes(peer.recv(4, socket.MSG_WAITALL))] = peer
        for peer in peers.values():
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
            peer.setblocking(False)
        return cls({other: peer.detach() for other, peer in peers.items()})

    def exchange(self, outgoing: Sequence[Tensor], incoming: Sequence[Tensor]) -> None:
        """Sends `outgoing[w]` to each other worker w, and fills `incoming[w]` from it. All are contiguous."""
        unsent, unfilled = (
            {peer: _bytes(parts[other]) for other, peer in self.peers.items() if parts[other].numel()}
            for parts in (outgoing, incoming)
        )
        while unsent or unfilled:
            waiting = select.poll()
            for peer in unsent | unfilled:
                waiting.register(peer, select.POLLOUT * (peer in unsent) | select.POLLIN * (peer in unfilled))
            for peer, ready in waiting.poll():
                if ready & select.POLLIN and (count := os.readv(peer, [unfilled[peer].data])):
                    _advance(unfilled, peer, count)
                elif ready & ~select.POLLOUT:
                    raise ConnectionResetError("Another worker has closed its connection.")
                if ready & select.POLLOUT:
                    _advance(unsent, peer, os.write(peer, unsent[peer].data))


def _bytes(tensor: Tensor) -> np.ndarray:
    return tensor.numpy().reshape(-1).view(np.uint8)


def _advance(rests: dict[int, np.ndarray], peer: int, count: int) -> None:
    if len(rest := rests.pop(peer)[count:]):
        rests[peer] = rest
