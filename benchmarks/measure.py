"""One side of one row, in a process of its own. It times a round of calls for each line that it reads."""

import contextlib
import importlib
import json
import resource
import sys
import time
import types
from collections.abc import Callable
from typing import Any

_CPU_ROUND_S, _ACCELERATOR_ROUND_S = 0.5, 0.1
_ON_HOST = {  # for a side that has no device to tell of
    "prepare": lambda: None,
    "settle": lambda: None,
    "device": lambda: "cpu",
    "device_peak_bytes": lambda: 0,
    "operations": lambda _: 0,
}


def _timed(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _peak_mib(module: Any) -> int:
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 2**10)
    return round((module.device_peak_bytes() or host) / 2**20)


def serve(side: str, function: str, arguments: dict[str, Any]) -> None:
    """Make the first call, and then answer the requests "time" and "count" with lines of JSON."""
    answers = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        module = types.SimpleNamespace(**_ON_HOST | vars(importlib.import_module(f"benchmarks.{side}")))
        module.prepare(*[arguments.pop("bfloat16")] if "bfloat16" in arguments else [])
        call = getattr(module, function)(**arguments)
        print(json.dumps({"device": module.device(), "first_call_s": _timed(call)}), file=answers, flush=True)
        round_s = _CPU_ROUND_S if module.device() == "cpu" else _ACCELERATOR_ROUND_S
        for request in sys.stdin:
            module.settle()
            if request.strip() == "count":
                print(json.dumps(module.operations(call)), file=answers, flush=True)
                continue
            seconds = [_timed(call)]
            while sum(seconds) < round_s:
                seconds.append(_timed(call))
            print(json.dumps({"seconds": seconds, "peak_mib": _peak_mib(module)}), file=answers, flush=True)


if __name__ == "__main__":
    serve(*json.loads(sys.argv[1]))
