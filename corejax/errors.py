"""The one exception for failures that the user can mend."""

from collections.abc import Sequence

_MOST_LISTED = 50


class CorejaxError(Exception):
    """Bad input or settings. Each line of the message names a place, its fault and the mend.

    An option is named as a Python keyword in backticks, as in `patch_mm`. The command line respells it as a flag.
    """


def refuse(faults: Sequence[str]) -> None:
    """Raise all of `faults` at once, if there are any."""
    if faults:
        more = [f"... and {len(faults) - _MOST_LISTED} more"] if len(faults) > _MOST_LISTED else []
        raise CorejaxError("\n".join([*faults[:_MOST_LISTED], *more]))
