"""Holding SIGTERM and Ctrl-C back until the run is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class StopRequest:
    signal: int = 0  # none yet


@contextmanager
def stopping_later() -> Iterator[StopRequest]:
    """A signal takes effect after the block. Only a second Ctrl-C does so at once."""
    request = StopRequest()

    def note(number: int, _: object) -> None:
        if number == request.signal == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal = number

    is_possible = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_possible else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if request.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if request.signal:
        raise SystemExit(128 + request.signal)
