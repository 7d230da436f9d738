"""The input queue over a Python iterable."""

import itertools

import numpy as np
import pytest
from child_process import run_source

import reprise as rp

SPECS = [rp.InputSpec([4, 2]), rp.InputSpec([4], rp.int32)]


def batch(rows, value=0):
    return np.full((rows, 2), value + 0.5), [value] * rows


def test_batches_come_in_order_and_are_never_overwritten(device):
    rows = [4, 1, 4, 3, 4, 4, 2]
    kept = list(rp.InputQueue(device, SPECS, map(batch, rows, itertools.count())))
    expected = [(x.tolist(), y) for x, y in map(batch, rows, itertools.count())]
    assert [(x.tolist(), y.tolist()) for x, y in kept] == expected
    assert [x.dtype for x in kept[0]] == [rp.float32, rp.int32]


def test_what_the_iterable_raises_comes_after_the_batches_before_it(device):
    def batches():
        yield batch(4, 7)
        raise KeyError("the disk")

    queue = rp.InputQueue(device, SPECS, batches())
    assert next(queue)[1].tolist() == [7] * 4
    with pytest.raises(KeyError, match="the disk"):
        next(queue)
    assert list(queue) == []


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (batch(5), r"array 0 of a batch is \[5, 2\], where 1 to 4 rows of \[2\] fit"),
        (batch(0), "1 to 4 rows"),
        ((np.zeros((4, 3)), [0] * 4), r"is \[4, 3\]"),
        ((np.zeros((4, 2)), [0] * 3), "has 3 rows, but array 0 has 4"),
        ((np.zeros((1, 2)), [0.5]), "int32 cannot hold the value 0.5"),
        (batch(4)[:1], "2 arrays, not 1"),
        ({}, "not dict"),
    ],
)
def test_a_batch_that_does_not_fit_is_refused(cpu, bad, message):
    with pytest.raises(rp.InvalidArgument, match=message):
        next(rp.InputQueue(cpu, SPECS, [bad]))


def test_a_process_ends_with_queues_that_are_still_reading(device_name):
    source = """
        import itertools
        device, endless = rp.Device.open(NAME), itertools.repeat([[1.0]])
        next(rp.InputQueue(device, [rp.InputSpec([1])], endless))
        kept = rp.InputQueue(device, [rp.InputSpec([1])], endless)
        print(next(kept)[0].item())
    """
    done = run_source(source, device_name)
    assert (done.stdout, done.stderr) == ("1.0\n", "")


def test_an_iterable_that_blocks_holds_up_neither_ctrl_c_nor_the_end_of_the_queue(device_name):
    source = """
        import os, signal, threading
        # A job in the background starts with the signal ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        is_blocked = threading.Event()

        def batches():
            yield [[1.0]]
            is_blocked.set()
            threading.Event().wait()

        queue = rp.InputQueue(rp.Device.open(NAME), [rp.InputSpec([1])], batches())
        print(next(queue)[0].item())
        is_blocked.wait()
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            next(queue)
        except KeyboardInterrupt:
            del queue
            print("ended")
    """
    done = run_source(source, device_name)
    assert (done.stdout, done.stderr) == ("1.0\nended\n", "")
