"""An implementation that aborts once. It notes in $CRASH_TIMES when it did, and when the next call came."""

import os
import time
from pathlib import Path
from typing import Any

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TIMES = Path(os.environ["CRASH_TIMES"])
# Stands for the cases before the crash.
SECONDS_BEFORE = 8


def sigmoid(inputs: dict[str, Any], outputs: dict[str, Any], attrs: dict[str, Any]) -> torch.Tensor:
    result = torch.from_dlpack(inputs["X"]).sigmoid()
    is_first = not TIMES.exists()
    time.sleep(SECONDS_BEFORE if is_first else 0)
    with TIMES.open("a") as times:
        print(time.monotonic(), file=times)
    if is_first:
        os.abort()
    return result
