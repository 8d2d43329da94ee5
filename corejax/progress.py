"""Messages and progress, on standard error."""

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from corejax import hosts

_LINE_EVERY_S = 15  # when standard error is a file


def say(message: str) -> None:
    """Tell the user something. Of several processes, only the first speaks."""
    if hosts.is_first():
        print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(title: str, total: int, unit: str, done: int = 0) -> Iterator[Callable[..., None]]:
    """Show how far some work is, its rate and the time left.

    Yields `advance(count, note="", end=total)`, where `end` is where the work is now expected to stop.
    """
    console = Console(stderr=True)
    columns = TextColumn(title, markup=False), BarColumn(20), TextColumn("{task.description}", markup=False)
    started = last_line = time.monotonic()
    first: tuple[float, int] | None = None  # the rate leaves out the first unit of work, which may compile

    is_shown = console.is_terminal and hosts.is_first()
    with Progress(*columns, console=console, transient=True, disable=not is_shown) as bar:
        task = bar.add_task("starting", total=total, completed=done)

        def advance(count: int, note: str = "", end: float = total) -> None:
            nonlocal done, first, last_line
            done, now = done + count, time.monotonic()
            first = first or (now, done)
            if done > first[1] and now > first[0]:
                rate = (done - first[1]) / (now - first[0])
                left = datetime.timedelta(seconds=round(max(end - done, 0) / rate))
                status = f"{done:,}/{total:,}, {rate:,.1f} {unit}/s, {left} left {note}".rstrip()
                bar.update(task, completed=done, description=status)
                if not console.is_terminal and now - last_line > _LINE_EVERY_S:
                    last_line = now
                    say(f"{title}: {status}")

        yield advance
    say(f"{title}: {done:,} {unit} in {time.monotonic() - started:.1f} s")
