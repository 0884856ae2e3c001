"""Holding SIGTERM, Ctrl-C and a hang-up back until the run is saved."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil


def find_launcher() -> int | None:
    """The process id of the `accelerate launch` or `torchrun` that started this one."""
    parent = os.getppid()
    with suppress(psutil.Error):
        command = " ".join(psutil.Process(parent).cmdline()[:4])
        if "TORCHELASTIC_RUN_ID" in os.environ or ("accelerate" in command and "launch" in command):
            return parent
    return None


@dataclass
class StopRequest:
    launcher: int | None
    signal: int = 0  # none yet

    def poll(self) -> int:
        """A launcher that is killed tells nobody, and the run would go on unseen."""
        if not self.signal and self.launcher not in (None, os.getppid()):
            self.signal = int(signal.SIGTERM)
        return self.signal


@contextmanager
def stopping_later(launcher: int | None) -> Iterator[StopRequest]:
    """A signal takes effect after the block. Only a second Ctrl-C does so at once."""
    request = StopRequest(launcher)

    def note(number: int, _: object) -> None:
        if number == request.signal == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal = number

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # by nohup
        numbers.append(signal.SIGHUP)
    is_possible = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in numbers if is_possible}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if request.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if request.signal:
        raise SystemExit(128 + request.signal)
