"""Times one side of one row, in a process of its own, and prints JSON."""

import importlib
import json
import resource
import sys
import time

import numpy as np

_LEAST_CALLS, _LEAST_SECONDS = 5, 3.0


def measure(side: str, function: str, arguments: dict) -> dict:
    """Seconds a call (quartiles, after two calls of warm-up), seconds of the first call, and the host's peak memory."""
    module = importlib.import_module(f"benchmarks.{side}")
    call, seconds = getattr(module, function)(**arguments), []
    while len(seconds) < 2 + _LEAST_CALLS or sum(seconds[2:]) < _LEAST_SECONDS:
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    quartiles = np.quantile(seconds[2:], [0.25, 0.5, 0.75]).tolist()
    return {"device": module.device(), "seconds": quartiles, "first_call_s": seconds[0], "peak_mib": round(peak)}


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
