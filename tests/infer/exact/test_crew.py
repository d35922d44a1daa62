"""Threads that share short rounds of work."""

import threading

import pytest

from pgm.threads import Crew


@pytest.mark.parametrize("threads", [1, 3])
def test_each_piece_is_done_once_in_every_round(threads):
    with Crew(threads) as crew:
        for count in range(50):
            done = []
            crew.share(done.append, count)
            assert sorted(done) == list(range(count))


def test_an_error_in_another_thread_reaches_the_caller():
    together, caller = threading.Barrier(2, timeout=60), threading.current_thread()

    def work(number):
        together.wait()
        if threading.current_thread() is not caller:
            raise ArithmeticError

    with pytest.raises(ArithmeticError), Crew(2) as crew:
        crew.share(work, 2)
