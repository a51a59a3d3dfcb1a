"""The command, in a process of its own."""

import atexit
import gc

from pyro_dropout._cli import main


def run() -> None:
    # The libraries' million objects all last, and searching them for cycles would take a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    main(prog_name="pyro-dropout")


if __name__ == "__main__":
    run()
