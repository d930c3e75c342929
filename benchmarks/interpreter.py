"""The backend ptx against Triton's own interpreter, the last release and the fiber emulator."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compare import HERE, measure, verdict

TIMES_FASTER = {"norm": 380, "product": 90, "attention": 42}


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def seconds_of(cores: int, *command: str | Path) -> dict[str, float]:
    with on_cores(cores):
        return dict(json.loads(measure(*command)[0]))


def side_by_side(cores: int, *command: str | Path) -> dict[str, float]:
    """The mean seconds of so many separate runs at once, one on each core."""
    runs = [
        subprocess.Popen(["taskset", "--cpu-list", str(core), *command], stdout=subprocess.PIPE)
        for core in sorted(os.sched_getaffinity(0))[:cores]
    ]
    results = [json.loads(run.communicate()[0]) for run in runs]
    return {name: statistics.mean(own[name] for own in results) for name in results[0]}


def compare_with_triton(emulate: Path) -> None:
    works: list[str | Path] = [sys.executable, HERE / "triton_works.py"]
    fast, thorough = seconds_of(1, emulate, "--fast", *works), seconds_of(1, emulate, *works)
    for name, theirs in seconds_of(1, "env", "TRITON_INTERPRET=1", *works).items():
        print(f"{name}: {fast[name] * 1e3:.1f} ms, and with every detector {thorough[name] * 1e3:.1f} ms")
        print(f"  Triton's interpreter: {theirs * 1e3:.0f} ms")
        print(
            f"  times faster: {verdict(theirs / fast[name], TIMES_FASTER[name], at_least=True)}", flush=True
        )


def compare_plain_cuda(emulate: Path, other: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "plain_kernels")
        flags = ["-O2", "-lineinfo", "-arch=compute_80", "-cudart", "shared"]
        subprocess.run(["nvcc", *flags, str(HERE / "plain_kernels.cu"), "-o", str(program)], check=True)
        alone = seconds_of(1, emulate, program)
        earlier = seconds_of(1, other, program) if other else {}
        counts = [own for own in (2, 16) if own <= len(os.sched_getaffinity(0))]
        spread = {count: seconds_of(count, emulate, program) for count in counts}
        apart = {count: side_by_side(count, emulate, program) for count in counts}
    for count, of_each in apart.items():
        gain = count * alone["tiled_product"] / of_each["tiled_product"]
        print(f"{count} cores do {gain:.2f} times the work of one, in separate processes")
    for name, own in alone.items():
        print(f"{name}, with every detector: {own * 1e3:.0f} ms")
        ratios = [("than the other release", earlier[name] / own, 5.0)] if earlier else []
        ratios += [(f"on {n} cores", own / spread[n][name], 1.8 if n == 2 else 10) for n in counts]
        for what, ratio, target in ratios:
            text = verdict(ratio, target, at_least=True) if name == "tiled_product" else f"{ratio:.2f}"
            print(f"  times faster {what}: {text}", flush=True)


def compare_with_fibers(run: Path) -> None:
    ptx, fibers = (measure(run, "--backend", name)[1] for name in ("ptx", "emulator"))
    print(f"The suite: {ptx:.0f} s; on the fiber emulator {fibers:.0f} s")
    print(f"  times as long: {verdict(ptx / fibers, 3)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, nargs="?", default=Path("build"))
    parser.add_argument(
        "--against", type=Path, metavar="PROGRAM", help="another release's conformance-emulate"
    )
    parser.add_argument("--only", choices=["triton", "cuda", "suite"])
    options = parser.parse_args()
    build = options.build.resolve()
    if options.only in (None, "triton"):
        compare_with_triton(build / "conformance-emulate")
    if options.only in (None, "cuda"):
        compare_plain_cuda(build / "conformance-emulate", options.against)
    if options.only in (None, "suite"):
        compare_with_fibers(build / "conformance-run")


if __name__ == "__main__":
    main()
