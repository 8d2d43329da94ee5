"""Running an accelerator's code paths on a CPU, to find their faults without a card. The times mean nothing."""

import os
from unittest import mock

from corejax import hardware
from corejax.training import inference

VARIABLE = "COREJAX_BENCHMARK_REHEARSAL"  # set in the environment of every process that takes part


def is_on() -> bool:
    """Whether this process takes part in a rehearsal."""
    return VARIABLE in os.environ


def join() -> None:
    """If there is a rehearsal, have corejax take its devices for small accelerators."""
    if is_on():
        mock.patch.multiple(hardware, is_accelerated=lambda: True, memory_bytes=lambda: 2**32).start()
        mock.patch.object(inference, "_ACCELERATOR_PIXELS_PER_BATCH", 2**14).start()
