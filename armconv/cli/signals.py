"""Turns the signals that ask a program to stop into an exception, so that temporary files and workers are removed."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator, Sequence
from typing import NoReturn

# By name, as Windows has no SIGHUP.
_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextlib.contextmanager
def interruptible(early_signals: Sequence[int] = ()) -> Iterator[None]:
    """End the block with KeyboardInterrupt on any such signal, or at once if there were `early_signals`.

    A signal that is ignored, as under nohup, stays so.
    """
    received = []

    def interrupt(number: int, _: object) -> NoReturn:
        received.append(number)
        raise KeyboardInterrupt

    heeded = [number for number in _STOP_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    earlier = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        if early_signals:
            raise KeyboardInterrupt
        yield
    except Exception as error:
        # A library that is interrupted while it loads raises ImportError or RuntimeError instead.
        if received:
            raise KeyboardInterrupt from error
        raise
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
