"""Running an accelerator's code paths on a CPU, to find their faults without a card. The times mean nothing."""

import os
from typing import Any
from unittest import mock

from corejax import hardware
from corejax.training import inference

VARIABLE = "COREJAX_BENCHMARK_REHEARSAL"  # set in the environment of every process that takes part


def patches(memory_bytes: int = 2**32) -> list[Any]:
    """What makes corejax take its devices for small accelerators."""
    return [
        mock.patch.multiple(hardware, is_accelerated=lambda: True, memory_bytes=lambda: memory_bytes),
        mock.patch.object(inference, "_ACCELERATOR_PIXELS_PER_BATCH", 2**14),
    ]


def is_on() -> bool:
    """Whether this process takes part in a rehearsal."""
    return VARIABLE in os.environ


def join() -> None:
    """Take part in the rehearsal, if there is one."""
    for patch in patches() if is_on() else ():
        patch.start()
