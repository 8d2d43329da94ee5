"""Class colours."""

import numpy as np
from matplotlib.colors import to_hex, to_rgb

# Paul Tol's "muted" scheme, which stays distinct with colour blindness, then colours that differ from it in lightness.
_BASE = (
    "#332288",
    "#DDCC77",
    "#117733",
    "#88CCEE",
    "#882255",
    "#44AA99",
    "#CC6677",
    "#999933",
    "#AA4499",
    "#DDDDDD",
    "#000000",
    "#EE7733",
)


def class_colours(count: int) -> list[str]:
    """A colour for each class. Past twelve they repeat, paler each time."""
    return [to_hex(1 - (1 - np.array(to_rgb(_BASE[i % len(_BASE)]))) * 0.6 ** (i // len(_BASE))) for i in range(count)]
