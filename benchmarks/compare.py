"""Times the sides of a row in turn, round after round, so that a machine's slow minute slows all of them."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.rows import Row

_ROUNDS, _LONG_ROUNDS, _LONG_CALL_S = 5, 3, 1.5
_OUTCLASSED = 1.2  # a setting of the peer that is this much slower than its best is not timed again


class Side(contextlib.AbstractContextManager):
    """A process that runs `benchmarks.measure`, and what it has reported."""

    def __init__(self, side: str, row: Row, variant: dict[str, Any], caches: Path | None) -> None:
        print(f"{row.name}: {side} {variant or ''}", file=sys.stderr, flush=True)
        request, pipe = json.dumps([side, row.function, row.arguments | variant]), subprocess.PIPE
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        command, environment = [sys.executable, "-m", "benchmarks.measure", request], dict(os.environ)
        if caches:  # empty for each row, so that its first compiled setting pays for compiling
            folder = str(caches / f"{row.name}-{side}")
            environment |= {"JAX_COMPILATION_CACHE_DIR": folder, "TORCHINDUCTOR_CACHE_DIR": folder}
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log, text=True, env=environment)
        self.seconds: list[float] = []
        self.record: dict[str, Any] = {"variant": variant} | self.ask(None)

    def ask(self, request: str | None) -> Any:
        """The process's next answer."""
        if request:
            print(request, file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            self._log.seek(0)
            raise ChildProcessError(f"{self._log.read()}it ended with status {self._process.wait()}")
        return json.loads(answer)

    def time(self) -> None:
        """One more round. Its peak memory is the process's so far."""
        answer = self.ask("time")
        self.seconds += answer["seconds"]
        self.record |= {
            "peak_mib": answer["peak_mib"],
            "seconds": np.quantile(self.seconds, [0.25, 0.5, 0.75]).tolist(),
        }

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
        self._log.close()


def compare(row: Row, caches: Path | None = None) -> dict[str, Any]:
    """Our record, those of the peer's settings (fastest first), and the operations in a call, as PyTorch counts."""
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(Side("ours", row, {}, caches))
        peers = [stack.enter_context(Side("peers", row, variant, caches)) for variant in row.variants]
        if peers and (ours.record["device"] == "cpu") != (peers[0].record["device"] == "cpu"):
            sys.exit("JAX and PyTorch run on different kinds of device; install both for the same one")
        contenders, is_long = peers, min(ours.ask("time")["seconds"]) > _LONG_CALL_S
        for peer in () if is_long else peers:  # a long first call is warm-up enough
            peer.ask("time")
        for turn in range(_LONG_ROUNDS if is_long else _ROUNDS):
            for side in (ours, *contenders):
                side.time()
            best, margin = min((min(peer.seconds) for peer in contenders), default=0), _OUTCLASSED if turn else 1.5
            contenders = [peer for peer in contenders if min(peer.seconds) < margin * best]
        operations = peers[0].ask("count") if peers and not row.variants[0].get("compiled") else 0
    ranked = sorted(peers, key=lambda peer: peer.record["seconds"][1])
    return {"row": row.name, "ours": ours.record, "peers": [peer.record for peer in ranked], "operations": operations}
