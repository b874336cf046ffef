"""Messages and progress, both on stderr."""

import functools
import itertools
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger("bayesgen")

Outcome = TypeVar("Outcome")
_SECONDS_BETWEEN_LINES = 15.0


def duration(seconds: float) -> str:
    """Write a length of time in seconds, minutes or hours."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress(label: str, start: float = 0) -> Iterator[Callable[[float, float], None]]:
    """Yield `update(done, total)`. A terminal shows a bar; a log gets a plain line now and then."""
    began = last_line = time.monotonic()

    def time_left(done: float, total: float) -> str:
        if done <= start:
            return ""
        return f"about {duration((time.monotonic() - began) * (total - done) / (done - start))} left"

    def write_line(done: float, total: float) -> None:
        nonlocal last_line
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info(f"{label}: {done:,.0f} of {total:,.0f}, {time_left(done, total)}")

    if not (sys.stderr and sys.stderr.isatty() and log.isEnabledFor(logging.INFO)):
        yield write_line
        return

    bars = _bars()
    task = bars.add_task(label, total=None, left="")
    bars.start()
    try:
        yield lambda done, total: bars.update(task, completed=done, total=total, left=time_left(done, total))
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


@contextmanager
def counting_calls(function: Callable[..., Outcome], label: str, usual: int) -> Iterator[Callable[..., Outcome]]:
    """Yield `function` with its calls shown as progress. They are expected to number `usual`, but may be more."""
    calls = itertools.count(1)
    with progress(label) as update:

        def counted(*arguments: object) -> Outcome:
            outcome, done = function(*arguments), next(calls)
            update(done, max(usual, done + 1))
            return outcome

        yield counted


@functools.cache
def _bars() -> "Progress":
    """Make the one shared progress display, so that a step's bar shows under that of the whole run."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), "{task.fields[left]}"
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
