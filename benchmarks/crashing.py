"""An implementation that aborts once. Each call notes in $CRASH_TIMES the time, and its worker's age."""

import os
import time
from pathlib import Path
from typing import Any

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TIMES = Path(os.environ["CRASH_TIMES"])


def seconds_since_start() -> float:
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


def sigmoid(inputs: dict[str, Any], outputs: dict[str, Any], attrs: dict[str, Any]) -> torch.Tensor:
    result = torch.from_dlpack(inputs["X"]).sigmoid()
    is_first = not TIMES.exists()
    started_in = seconds_since_start()
    # Stands for the cases before the crash. A spare is started now, and loads as long as this worker did.
    time.sleep(1.5 * started_in if is_first else 0)
    with TIMES.open("a") as times:
        print(time.monotonic(), started_in, file=times)
    if is_first:
        os.abort()
    return result
