"""Times the sides of a row in turn, round after round, so that a machine's slow minute slows all of them."""

import contextlib
import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.rows import Row

_ROUNDS, _FEW_ROUNDS, _LONG_CALL_S = 5, 3, 1.5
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
        self.record: dict[str, Any] = {"variant": variant}

    def wait_until_quiet(self) -> None:
        """Until the process has made its first call, or has died."""
        select.select([self._process.stdout], [], [])

    def wait_for_first_call(self) -> None:
        """Take the process's first answer."""
        self.record |= self.ask(None)

    def ask(self, request: str | None) -> Any:
        """The process's next answer."""
        if request:
            with contextlib.suppress(BrokenPipeError):  # its log then says why it died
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
            "least_s": min(self.seconds),
            "seconds": np.quantile(self.seconds, [0.25, 0.5, 0.75]).tolist(),
        }

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
        self._log.close()


def _timed(row: Row, ours: Side, peers: list[Side]) -> dict[str, Any]:
    """Our record, those of the peer's settings (fastest first), and the operations in a call, as PyTorch counts."""
    for side in (ours, *peers):
        side.wait_for_first_call()
    contenders, warm_up_s = peers, min(ours.ask("time")["seconds"])
    on_cpu = ours.record["device"] == "cpu"
    for peer in () if on_cpu and warm_up_s > _LONG_CALL_S else peers:  # there, a long first call is warm-up enough
        peer.ask("time")
    for turn in range(_ROUNDS if on_cpu and warm_up_s <= _LONG_CALL_S else _FEW_ROUNDS):
        for side in (ours, *contenders):
            side.time()
        best, margin = min((min(peer.seconds) for peer in contenders), default=0), _OUTCLASSED if turn else 1.5
        contenders = [peer for peer in contenders if min(peer.seconds) < margin * best]
    operations = peers[0].ask("count") if on_cpu and peers and not row.variants[0].get("compiled") else 0
    ranked = sorted(peers, key=lambda peer: peer.record["seconds"][1])
    return {"row": row.name, "ours": ours.record, "peers": [peer.record for peer in ranked], "operations": operations}


def compare(
    rows: list[Row], caches: Path | None = None, together: bool = False, until_idle: Callable[[], Any] = lambda: None
) -> Iterator[dict[str, Any]]:
    """Each row's result, or its "error".

    All the sides start before any is timed: in turn, or `together`, which compiles them on many cores at once.
    `until_idle` waits for any other work on the machine.
    """
    with contextlib.ExitStack() as stack:
        started = []
        for row in rows:
            sides = []
            for side, variant in [("ours", {}), *((row.peer_module, variant) for variant in row.variants)]:
                sides.append(stack.enter_context(Side(side, row, variant, caches)))
                if not together:
                    sides[-1].wait_until_quiet()
            started.append((row, sides))
        for _, sides in started:
            for side in sides:
                side.wait_until_quiet()
        until_idle()
        for row, (ours, *peers) in started:
            try:
                yield _timed(row, ours, peers)
            except ChildProcessError as error:  # such as running out of memory; the other rows still count
                yield {"row": row.name, "error": str(error)}


def in_groups(rows: list[Row], most_sides: int) -> list[list[Row]]:
    """The rows in order, in groups that have no more than this many sides, or only one row."""
    groups: list[list[Row]] = []
    for row in rows:
        if not groups or sum(1 + len(r.variants) for r in (*groups[-1], row)) > most_sides:
            groups.append([])
        groups[-1].append(row)
    return groups
