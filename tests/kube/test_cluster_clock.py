import time
from email.utils import formatdate

import pytest

from bide.kube.clock import ClusterClock


def offset_after(*replies):
    """Each reply is (how far the server is ahead, how long the call took)."""
    clock, asked = ClusterClock(), 1_800_000_000.4
    for ahead, took in replies:
        clock.correct(formatdate(asked + ahead, usegmt=True), asked, asked + took)
    return clock.now() - time.time()


@pytest.mark.parametrize("ahead", [-3600, -60, 60, 3600])
def test_the_clock_follows_the_api_server(ahead):
    assert offset_after((ahead, 0.01)) == pytest.approx(ahead, abs=1)


def test_rounding_and_slow_replies_move_nothing():
    assert offset_after((0, 0.01), (0.9, 0.01), (0, 29)) == pytest.approx(0, abs=0.1)


def test_a_clock_that_has_been_set_right_is_used_as_it_is():
    assert offset_after((60, 0.01), (0, 0.01)) == pytest.approx(0, abs=0.1)


def test_a_reply_without_a_date_moves_nothing():
    clock = ClusterClock()

    clock.correct("", 0, 1)

    assert clock.now() == pytest.approx(time.time(), abs=0.1)
