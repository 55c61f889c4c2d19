import os
import socket

import pytest
import torch

from narm_dist.parallel.sockets import Sockets
from tests.support.ranks import run_ranks

WORKERS, ROUNDS = 3, 30


def message(number, sender, receiver):
    """Some are empty, and a few are larger than a socket's buffer."""
    generator = torch.Generator().manual_seed(100 * number + 10 * sender + receiver)
    rows = (0, 1, 7, 900_000 if number % 10 == 0 else 300)[torch.randint(4, (), generator=generator)]
    return torch.randn(rows, 3, generator=generator)


def exchange_and_sum(group):
    wrong = []
    for number in range(ROUNDS):
        sent = [message(number, group.rank, other) for other in range(WORKERS)]
        expected = [message(number, other, group.rank) for other in range(WORKERS)]
        own = group.routing if number % 3 == 1 else group
        received = own.exchange(torch.cat(sent), list(map(len, sent)), list(map(len, expected)))
        wrong += [number] * (not torch.equal(received, torch.cat(expected)))
    sums = [group.sum(torch.full(shape, 10**group.rank)).tolist() for shape in ((), (2, 2))]
    return wrong, sums, group.sockets is not None


@pytest.mark.parametrize("one_machine", [False, True])
def test_each_worker_gets_what_was_sent_to_it(one_machine):
    results = run_ranks(exchange_and_sum, WORKERS, one_machine=one_machine)
    assert results == [([], [111, [[111, 111], [111, 111]]], one_machine)] * WORKERS


def test_a_dead_workers_last_message_arrives_and_the_next_is_an_error():
    own, other = socket.socketpair()
    with own:
        with other:
            os.write(other.fileno(), torch.arange(3.0).numpy().tobytes())
        sockets, nothing, received = Sockets({1: own.fileno()}), torch.empty(0), torch.empty(3)
        sockets.exchange([nothing, nothing], [nothing, received])
        assert received.tolist() == [0, 1, 2]
        for outgoing, incoming in ((nothing, received), (received, nothing)):
            with pytest.raises(ConnectionError):
                sockets.exchange([nothing, outgoing], [nothing, incoming])
