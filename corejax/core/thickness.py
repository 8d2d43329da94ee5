"""Giving a log's intervals a least thickness."""

import heapq

import numpy as np

_GAP = -1


def without_thin_runs(leaders: np.ndarray, shares: np.ndarray, least_bins: float) -> np.ndarray:
    """Each bin's class [B], after every run of under `least_bins` has joined a neighbour. -1 is a gap, and stays.

    The thinnest goes first, to the neighbour whose class has the larger share [B, classes] in it. A run between two
    gaps has no neighbour, and stays thin.
    """
    starts = np.flatnonzero(np.diff(leaders, prepend=-2)).tolist()
    end_of = dict(zip(starts, [*starts[1:], len(leaders)], strict=True))
    start_of, class_of = {end: start for start, end in end_of.items()}, {start: leaders[start] for start in starts}
    queue = sorted((end - start, start) for start, end in end_of.items())
    while queue and queue[0][0] < least_bins:
        size, start = heapq.heappop(queue)
        if end_of.get(start) != (end := start + size) or class_of[start] == _GAP:
            continue
        sides = [side for side in (start_of.get(start), end) if side in end_of and class_of[side] != _GAP]
        if not sides:
            continue
        found = shares[start:end].sum(0)
        winner = class_of[max(sides, key=lambda side: (found[class_of[side]], end_of[side] - side))]
        joined = sorted([start, *(side for side in sides if class_of[side] == winner)])
        first, last = joined[0], end_of[joined[-1]]
        for run in joined:
            del start_of[end_of.pop(run)]
        end_of[first], start_of[last], class_of[first] = last, first, winner
        heapq.heappush(queue, (last - first, first))
    return np.repeat(
        [class_of[start] for start in sorted(end_of)], [end - start for start, end in sorted(end_of.items())]
    )
