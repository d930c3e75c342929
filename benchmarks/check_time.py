"""How long a warm conformance.check takes, with a GPU or on ptx. Needs PyTorch and Triton.

With --against PREFIX, an installed copy of another release is timed too, in turns with this one.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
from pathlib import Path

import torch
from compare import verdict

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 9
# For each line that it reads, which gives the options, it answers with the seconds of one check.
TIMER = """
import ast, sys, time, torch, conformance
from triton_softmax import softmax
for line in sys.stdin:
    example = torch.randn(8, 1000).bfloat16()
    start = time.perf_counter()
    conformance.check(softmax, lambda x: torch.softmax(x, -1), example, **ast.literal_eval(line))
    print(time.perf_counter() - start, flush=True)
    time.sleep(0.5)  # As the rest of a test would, it lets a spare worker get ready.
    print(flush=True)
"""


def timer_for(package_folder: Path) -> subprocess.Popen[str]:
    environment = os.environ | {"PYTHONPATH": f"{package_folder}:{ROOT / 'examples'}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", TIMER], env=environment, text=True, **pipes)  # type: ignore


def seconds_of(timer: subprocess.Popen[str], options: object) -> float:
    assert timer.stdin is not None and timer.stdout is not None
    print(options, file=timer.stdin, flush=True)
    return float(timer.stdout.readline() + timer.stdout.readline())


def medians(timers: list[subprocess.Popen[str]], options: list[object]) -> list[float]:
    """Each with its own options, after a first check that starts the workers and compiles."""
    rounds = [list(map(seconds_of, timers, options)) for _ in range(1 + ROUNDS)]
    return [statistics.median(own) for own in zip(*rounds[1:], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="PREFIX")
    other = parser.parse_args().against
    folders = [ROOT / "python", *([other / "share/conformance/python"] if other else [])]
    with contextlib.ExitStack() as running:
        timers = [running.enter_context(timer_for(folder)) for folder in folders]
        own, *others = medians(timers, [{"axes": {}, "strides": False, "backward": False}, {}])
        text = verdict(own, 0.15) if torch.cuda.is_available() else f"{own:.2f}"
        print(f"Seconds for an 8 x 1,000 softmax at its own shape: {text}")
        for seconds in others:
            print(f"  against the other release's {seconds:.2f}: {verdict(own / seconds, 0.5)}", flush=True)
        own, *others = medians(timers, [{}, {"axes": {"x": ("rows", "columns")}}])
        print(f"With all defaults: {verdict(own, 1) if torch.cuda.is_available() else f'{own:.2f}'}")
        for seconds in others:
            print(f"  against its {seconds:.2f} with both axes named: {verdict(own / seconds, 1)}")


if __name__ == "__main__":
    main()
