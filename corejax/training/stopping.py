"""SIGTERM during a training, as a scheduler sends it before it takes a machine away."""

import contextlib
import signal
import threading
from typing import Any, Self

import jax

from corejax import hardware

EXIT_STATUS = 128 + signal.SIGTERM


class StopRequest(contextlib.AbstractContextManager):
    """While it is open, SIGTERM only asks the training to stop. All hosts learn of that at the same step."""

    def __init__(self) -> None:
        self._is_signalled = False
        self._queued: jax.Array | bool = False
        self._previous: Any = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other thread may handle signals
            self._previous = signal.signal(signal.SIGTERM, self._note)
        return self

    def _note(self, *_: object) -> None:
        self._is_signalled = True

    def poll(self, also_stop: bool = False, wait: bool = False) -> bool:
        """Whether any host was signalled, or has `also_stop`.

        Unless they `wait`, several hosts get the answer to the previous poll, so that their devices stay busy.
        """
        previous, self._queued = self._queued, hardware.any_host(self._is_signalled or also_stop)
        return bool(self._queued if wait or jax.process_count() == 1 else previous)

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if self._previous is not None:
            signal.signal(signal.SIGTERM, self._previous)
        if self._is_signalled and not error_type:  # it came after the last poll
            raise SystemExit(EXIT_STATUS)
