"""What long work tells the user. All of it goes to standard error.

`logging.getLogger("everlearn").setLevel("WARNING")` silences everything but warnings.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

SECONDS_BETWEEN_LINES = 20
SECONDS_BEFORE_BAR = 0.5


def plain(text: str) -> str:
    """Users' text on one line, with nothing that a terminal would act on."""
    return "".join(character if character.isprintable() else " " for character in text)


class _StandardError(logging.Handler):
    """Prints to standard error, looked up for each line since a live bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + plain(record.getMessage()), file=sys.stderr, flush=True)


log = logging.getLogger("everlearn")
log.addHandler(_StandardError())
log.setLevel(log.level or logging.INFO)
log.propagate = False


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


@contextmanager
def progress(title: str, total: int, unit: str, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show how far long work has come. Yields a function that takes the count done so far."""
    console = Console(stderr=True)
    text = TextColumn("{task.description}", markup=False)
    bar = Progress(BarColumn(), text, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(title, total=total)
    started = last_line = time.monotonic()

    def reach(count: int) -> None:
        nonlocal last_line
        now = time.monotonic()
        if now - started < SECONDS_BEFORE_BAR or count <= done:
            return
        rate = (count - done) / (now - started)
        left = duration((total - count) / rate)
        line = f"{title}: {count / total:.0%}, {rate:,.{int(rate < 10)}f} {unit}/s, {left} left"
        if console.is_terminal and log.isEnabledFor(logging.INFO):
            bar.update(task, completed=count, description=line)
            bar.start()
        elif now - last_line >= SECONDS_BETWEEN_LINES:
            log.info(line)
            last_line = now

    try:
        yield reach
    finally:
        if bar.live.is_started:
            bar.stop()
