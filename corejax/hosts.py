"""Several hosts, through `jax.distributed`.

The first process runs a command as if it were alone, and only it writes. The others wait until it calls a function
marked `shared`, which they then run with it, on its arguments. They read patches and photographs from the same paths.
"""

import atexit
import contextlib
import functools
import io
import os
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from corejax.errors import CorejaxError, is_on_every_host, on_every_host

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_role = "outside"  # of any command; or "leading" one; or "sharing" a call with the other processes


def connect(coordinator: str | None = None, processes: int | None = None, process_id: int | None = None) -> None:
    """Join the other processes. With no arguments, JAX finds them through Slurm, Open MPI or the TPU slice."""
    import jax

    given = [value is not None for value in (coordinator, processes, process_id)]
    advice = "give --coordinator HOST:PORT, --processes N and --process-id from 0 to N - 1"
    if any(given) and not (all(given) and str(coordinator).rpartition(":")[2].isdigit() and ":" in str(coordinator)):
        raise CorejaxError(f"to name the hosts yourself, {advice}")
    manual: dict[str, Any] = {"cluster_detection_method": "deactivate", "coordinator_bind_address": coordinator}
    try:
        jax.distributed.initialize(coordinator, processes, process_id, **manual if all(given) else {})
    except ValueError:
        raise CorejaxError(f"cannot tell which processes to join; launch with srun or mpirun, or {advice}") from None
    _meet()


def _several() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def _meet() -> None:
    """Open the connections while all are here: on CPU, the first of them wait for the last for only 30 s."""
    from corejax import hardware
    from corejax.messages import broadcast

    hardware.prepare()  # before JAX starts its devices
    broadcast(None)


def _is_first() -> bool:
    return sys.modules["jax"].process_index() == 0


def _outcome(function: Callable[[], Any]) -> Callable[[], Any]:
    """Call now, and return something that gives the same result or error on any host."""
    try:
        result = function()
    except Exception as error:

        def fail(error: Exception = error) -> None:
            raise error

        return fail
    return lambda: result


def on_first(function: Callable[[], Result]) -> Result:
    """Within a shared call: run this on the first process alone, and give all of them its result or its error."""
    if not _several():
        return function()
    from corejax.messages import broadcast

    outcome = broadcast(_outcome(function) if _is_first() else None)
    try:
        return outcome()
    except Exception as error:
        raise on_every_host(error) from error.__cause__


def _as(role: str, function: Callable[[], Result]) -> Result:
    """After an error that only some processes met, the role stays, as the sign that they are out of step."""
    global _role
    before, _role = _role, role
    try:
        result = function()
    except Exception as error:
        _role = before if is_on_every_host(error) else _role
        raise
    _role = before
    return result


def shared(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a function that works on every device, so that every host must take part."""

    @functools.wraps(function)
    def together(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if _role != "leading":
            return function(*args, **kwargs)
        from corejax.messages import broadcast

        broadcast(("call", functools.partial(together, *args, **kwargs)))
        return _as("sharing", functools.partial(function, *args, **kwargs))

    return together


def _lead(function: Callable[[], Any]) -> Callable[[], Any]:
    from corejax.messages import broadcast

    outcome = _outcome(lambda: _as("leading", function))
    if _role == "sharing":
        outcome()  # raises: the others are not listening
    return broadcast(("end", outcome))[1]


def _follow() -> Callable[[], Any]:
    from corejax.messages import broadcast

    while True:
        try:
            kind, work = broadcast(None)
            if kind == "end":
                return work
            with contextlib.redirect_stderr(io.StringIO()):  # one progress bar is enough
                _as("sharing", work)
        except Exception as error:
            if not is_on_every_host(error):  # or else the first process will end the command with it
                raise


def _exit_at_once() -> None:
    """JAX would wait at exit for the others, who are waiting for this process in a collective."""
    sys.stdout.flush()
    os._exit(1)


def command(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a public function. Every process calls it, and every process gets the first one's result or error."""

    @functools.wraps(function)
    def led(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        global _role
        if _role != "outside" or not _several():
            return function(*args, **kwargs)
        try:
            _meet()
            outcome = _lead(functools.partial(function, *args, **kwargs)) if _is_first() else _follow()
        except BaseException:
            atexit.register(_exit_at_once)
            raise
        finally:
            _role = "outside"
        return outcome()

    return led
