"""Ctrl-C at any line on the way into or out of a `with` block leaves nothing switched on."""

import contextlib
import itertools
import linecache
import sys
from collections import Counter

import numpy as np
import pytest

import samebits as sb
from samebits.backends.protocol import ENTERED
from samebits.runtime.launch import HANDLER
from samebits.runtime.recorder import RECORDER
from samebits.source import INTERPRETED
from samebits.tracing.core.state import CURRENT


def interrupter(count, modules=("samebits", "contextlib")):
    """A trace function that raises at the `count`-th event in these modules. A line counts a few times."""
    events, visits = itertools.count(), Counter()

    def trace(frame, event, argument):
        if not frame.f_globals.get("__name__", "").startswith(modules):
            return None
        # No signal comes between a `with` block's end and the release of a lock, but a trace event does.
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        visits[place := (frame.f_code, frame.f_lineno)] += 1
        if not line.endswith("lock:\n") and visits[place] <= 4 and next(events) == count:
            raise KeyboardInterrupt
        return trace

    return trace


@pytest.mark.parametrize(
    "block",
    [lambda: sb.record(device="reference"), sb.checking, lambda: sb.device("reference")],
    ids=["record", "checking", "device"],
)
def test_every_line_of_entry_and_exit(block):
    block()
    held = []  # as the prompt holds the last traceback, and with it every frame
    for count in itertools.count():
        before = sys.gettrace()
        sys.settrace(interrupter(count))
        try:
            with block():
                pass
        except KeyboardInterrupt as interrupt:
            held.append(interrupt)
        else:
            break
        finally:
            sys.settrace(before)
        assert (RECORDER.get(), HANDLER.get(), ENTERED.get()) == (None, None, ()), count
    assert count > 10


def test_no_line_of_a_first_call_leaves_its_trace_open():
    held, x = [], np.ones(1)
    for count in itertools.count():
        before = sys.gettrace()
        sys.settrace(interrupter(count, ("samebits.tracing.traced", "samebits.context")))
        try:
            sb.jit(np.negative)(x, device="reference")
        except KeyboardInterrupt as interrupt:
            held.append(interrupt)
        else:
            break
        finally:
            sys.settrace(before)
        assert (CURRENT.get(), INTERPRETED.get(), HANDLER.get()) == (None, [], None), count
    assert count > 100


def test_a_look_at_an_open_block_does_not_close_it():
    with (block := sb.record()):
        assert hasattr(block, "__exit__") and RECORDER.get()


def test_a_device_may_be_entered_many_times_and_by_hand():
    device = sb.device("reference")
    with device:
        with device:
            assert hasattr(device, "__exit__")
        device.__enter__()
        device.__exit__(None, None, None)
        with contextlib.ExitStack() as stack:
            stack.enter_context(device)
        assert ENTERED.get() == (device,)
    assert ENTERED.get() == ()
