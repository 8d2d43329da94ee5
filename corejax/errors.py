"""The one exception for failures that the user can mend."""

from collections.abc import Sequence

_MOST_LISTED = 50


class CorejaxError(Exception):
    """Bad input or settings. Each line of the message names a place, its fault and the mend."""


def refuse(faults: Sequence[str]) -> None:
    """Raise all of `faults` at once, if there are any."""
    if faults:
        more = [f"... and {len(faults) - _MOST_LISTED} more"] if len(faults) > _MOST_LISTED else []
        raise CorejaxError("\n".join([*faults[:_MOST_LISTED], *more]))


def on_every_host(error: Exception) -> Exception:
    """Mark an error that all the processes of a job raise together, so that they stay in step."""
    vars(error)["on_every_host"] = True
    return error


def is_on_every_host(error: Exception) -> bool:
    """Whether `on_every_host` marked it."""
    return vars(error).get("on_every_host", False)
