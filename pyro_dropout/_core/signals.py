"""A last word when the process is asked to end."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_ENDING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGXCPU")]


@contextmanager
def before_ending(act: Callable[[signal.Signals], object]) -> Iterator[None]:
    """Call `act` on a signal that would end the process at once. Unless that raises, it then does.

    A signal that the program handles, or ignores as under nohup, is left to it.
    """

    def handle(number: int, _: object) -> None:
        act(signal.Signals(number))
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in _ENDING if is_main and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, handle)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
