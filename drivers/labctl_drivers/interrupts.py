"""Let SIGTERM and a closed terminal end a job as Ctrl-C does, and let none of them cut parking or storing short."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


class Terminated(SystemExit):
    """A signal asked the process to end. The exit status is the shell's for that signal."""


@contextlib.contextmanager
def _handling(numbers: list[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):  # nohup keeps its meaning
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


def raising() -> contextlib.AbstractContextManager[None]:
    def end(number: int, _: FrameType | None) -> None:
        raise Terminated(128 + number)

    return _handling(_ENDINGS, end)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """A signal that comes in this block is acted on after it."""
    received: list[int] = []
    try:
        with _handling([signal.SIGINT, *_ENDINGS], lambda number, _: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
