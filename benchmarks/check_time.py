"""How long conformance.check takes on a warm worker, with a GPU or on ptx. Needs PyTorch and Triton."""

import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
from compare import verdict

sys.path[:0] = [str(Path(__file__).resolve().parents[1] / folder) for folder in ("python", "examples")]

import conformance  # noqa: E402
from triton_softmax import softmax  # noqa: E402


def seconds(**options: Any) -> float:
    """The median, after a first check that starts the workers and compiles."""
    times = []
    for _ in range(6):
        time.sleep(1)  # Lets the next spare worker get ready, as the rest of a test would.
        start = time.perf_counter()
        conformance.check(softmax, lambda x: torch.softmax(x, -1), torch.randn(8, 1000).bfloat16(), **options)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


if __name__ == "__main__":
    limit = 2 if torch.cuda.is_available() else 10
    print(f"Seconds for an 8 x 1,000 softmax: {verdict(seconds(), limit)}", flush=True)
    print(f"  with both axes varied: {verdict(seconds(axes={'x': ('rows', 'columns')}), limit)}")
