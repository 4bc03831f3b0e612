"""What the peers' scripts share. The harness runs them, and reads the JSON lines that they print."""

import json
import time
from collections.abc import Callable
from pathlib import Path


def emit(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def best_seconds(work: Callable[[], object]) -> float:
    """The shortest of at least three runs over half a second, after one that warms up and compiles."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.5:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_megabytes() -> float | None:
    """This process's peak resident memory, on Linux."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1.024e-3 for line in lines if line.startswith("VmHWM:")), None)
