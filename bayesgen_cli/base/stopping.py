"""Stopping on a signal. Work that can save itself is given the time to."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from bayesgen_cli.base.progress import log

SIGNALS = (signal.SIGTERM, signal.SIGUSR1)
"""SLURM ends a job with the first, and is asked to warn with the second."""
STOPPED = 128 + signal.SIGTERM
"""The exit status after a signal, which is the one that a shell gives a process ended by SIGTERM."""

_can_save = False
requested = False


def handle(_number: int, _frame: FrameType | None) -> None:
    """Note that a signal came, and exit at once unless the work under way can save itself first."""
    global requested
    requested = True
    if not _can_save:
        with suppress(RuntimeError):  # The signal came while a message was being printed.
            log.warning("Stopped by a signal.")
        sys.exit(STOPPED)  # Unwinding removes half-written files.


@contextmanager
def postponed() -> Iterator[None]:
    """Postpone the signals that stop a run, so that it can first write a checkpoint.

    Within this, a signal only sets `requested`. The work must look at that often, save itself and exit.
    """
    global _can_save
    could_save, _can_save = _can_save, True
    try:
        yield
    finally:
        _can_save = could_save
    if requested:
        sys.exit(STOPPED)
