"""Prints the whole comparison with PyTorch, from one run on a machine with a GPU."""

import argparse
import json
import math
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
COMPILERS = 12


def measure(*command: str | Path) -> tuple[str, float, float]:
    """Its output, wall time, and the most MiB that it or a child held."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    output = process.stdout.read() if process.stdout else ""
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{output}\n{' '.join(map(str, command))} failed")
    return output, time.perf_counter() - started, usage.ru_maxrss / 1024


def write_cases(folder: Path, cases: list[dict[str, Any]]) -> Path:
    (folder / "cases.json").write_text(json.dumps({"format": 1, "cases": cases}))
    return folder / "cases.json"


def verdict(value: float, limit: float, at_least: bool = False) -> str:
    met = value >= limit if at_least else value <= limit
    return f"{value:.2f} (target {'>=' if at_least else '<='} {limit}: {'met' if met else 'MISSED'})"


def compare_harness(program: Path, folder: Path) -> None:
    def check(rows: int, copies: int) -> tuple[float, float]:
        shapes = {"X": [rows, 128], "scale": [128], "gate": [rows, 128]}
        inputs = {
            name: {"dtype": "bfloat16", "shape": shape, "fill": {"uniform": [-3, 3]}}
            for name, shape in shapes.items()
        }
        cases = write_cases(
            folder,
            [
                {
                    "op": "gated_rms_norm",
                    "name": "n",
                    "matrix": {"copy": list(range(copies))},
                    "inputs": inputs,
                }
            ],
        )
        *_, memory = measure(program, cases, "--backend", "cuda", "--json", folder / "report.json")
        report = json.loads((folder / "report.json").read_text())
        # Several overlap, so their own times do not add up.
        return (report["cases"][0] if copies == 1 else report["run"])["seconds"], memory

    def script(rows: int, copies: int) -> tuple[float, float]:
        output, _, memory = measure(sys.executable, HERE / "casual_test.py", str(rows), str(copies))
        return float(output), memory

    print("A bfloat16 gated norm, without either side's start-up")
    (large, memory), (casual, casual_memory) = check(1 << 20, 1), script(1 << 20, 1)
    print(
        f"  2^20 x 128: {large:.3f} s, {memory:.0f} MiB; the script {casual:.2f} s, {casual_memory:.0f} MiB"
    )
    print(f"    times faster: {verdict(casual / large, 20, at_least=True)}; GiB: {verdict(memory / 1024, 1)}")
    larger, memory = check(10 << 20, 1)
    print(f"  ten times the rows: {larger:.2f} s, {memory:.0f} MiB")
    print(f"    times as long: {verdict(larger / large, 11)}")
    small, casual = (check(128, 3000)[0] - check(128, 1000)[0]) / 2000, script(128, 2000)[0]
    print(f"  128 x 128, 2000 times: {small * 1e3:.2f} ms each; the script {casual * 1e3:.2f} ms")
    print(f"    share of the script's time: {verdict(small / casual, 1)}")
    print("Seconds from start to exit")
    for name, arguments, limit in (
        ("the suite without large cases", ["--skip-tag", "huge", "--skip-tag", "fills_gpu"], 20),
        ("one case", ["--case", "gated_add/model/T=float32,C=2048,tokens=1"], 1),
        ("--list", ["--list"], 0.2),
    ):
        print(f"  {name}: {verdict(measure(program, '--backend', 'cuda', *arguments)[1], limit)}", flush=True)


def time_crash(program: Path, folder: Path) -> None:
    x = {"dtype": "float32", "shape": [8], "fill": {"uniform": [-3, 3]}}
    cases = write_cases(folder, [{"op": "sigmoid", "name": name, "inputs": {"X": x}} for name in "ab"])
    subprocess.run(
        [program, cases, "--impl", HERE / "crashing.py", "--jobs", "1"],
        env={**os.environ, "CRASH_TIMES": str(folder / "times"), "CONFORMANCE_PYTHON": sys.executable},
        stdout=subprocess.DEVNULL,
        check=False,
    )
    crashed, started_in, went_on, *_ = map(float, (folder / "times").read_text().split())
    print(f"Seconds from a Python worker's crash to the next case's call: {verdict(went_on - crashed, 0.5)}")
    print(
        f"  the first worker took {started_in:.1f} s to start; a crash sooner than that waits for the spare"
    )


def time_peers(share: int, places: list[int], all_compiled: Any, gpu: Any, results: Any) -> None:
    """Processes compile side by side, and then time one after another."""
    import peers
    import torch

    usable = []
    try:
        for place in places[share::COMPILERS]:
            work = peers.WORKS[place]
            for name, function in work.peers().items():
                try:
                    peers.Graph(work, function)
                    usable.append((place, name, function))
                except RuntimeError as error:
                    print(f"{name} does not run {work.op} {work.size}: {error}", flush=True)
                torch.cuda.empty_cache()
        all_compiled.wait()
    except BaseException:
        all_compiled.abort()
        raise
    with gpu:
        for place, name, function in usable:
            results[place, name] = 1e6 * peers.Graph(peers.WORKS[place], function).seconds_per_call()
        torch.cuda.empty_cache()
    all_compiled.wait()


def time_bundled(program: Path, folder: Path, impl: str, places: list[int]) -> dict[int, float]:
    """Microseconds for one call."""
    import peers

    works = {place: peers.WORKS[place] for place in places if impl in peers.WORKS[place].limits}
    cases = [
        {
            "op": work.op,
            "name": f"work_{place}",
            "inputs": {name: peers.definition(name, shape) for name, shape in work.shapes.items()}
            | work.inputs,
            "bench": {"layers": work.layers},
            **work.case,
        }
        for place, work in works.items()
    ]
    output = measure(program, "--bench", "--impl", impl, write_cases(folder, cases))[0] if cases else ""
    totals = re.findall(r"^  kernels +([\d.]+) us", output, re.MULTILINE)
    return {place: float(total) / works[place].layers for place, total in zip(works, totals, strict=True)}


def compare_kernels(program: Path, folder: Path, pattern: str) -> None:
    import peers

    places = [place for place, work in enumerate(peers.WORKS) if re.search(pattern, f"{work.op} {work.size}")]
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Or each compiler would start a pool of its own.
    context = multiprocessing.get_context("spawn")
    processes = min(COMPILERS, len(places))
    with context.Manager() as manager:
        shared = (manager.Barrier(processes), manager.Lock(), manager.dict())
        with context.Pool(processes) as pool:
            pool.starmap(time_peers, [(share, places, *shared) for share in range(processes)], chunksize=1)
            pool.close()
            pool.join()
        times = dict(shared[2])
    bundled = {impl: time_bundled(program, folder, impl, places) for impl in ("builtin", "tensor_core")}

    print("\nMicroseconds for one call, and ours over the fastest peer's")
    for place in places:
        work = peers.WORKS[place]
        theirs = {name: taken for (own, name), taken in times.items() if own == place}
        listed = ", ".join(f"{name} {taken:.2f}" for name, taken in theirs.items())
        print(f"{work.op} {work.size}: {listed or 'no peer runs here'}")
        for impl, limit in work.limits.items():
            ratio = bundled[impl][place] / min(theirs.values(), default=math.nan)
            judged = verdict(ratio, limit) if limit else f"{ratio:.2f}"
            print(f"  {impl:12}{bundled[impl][place]:9.2f}  {judged}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="conformance-run")
    parser.add_argument("--only", choices=["harness", "crash", "targets", "kernels"])
    parser.add_argument("--kernels", default="", metavar="REGEX", help="compare only these with their peers")
    arguments = parser.parse_args()
    program = arguments.program.resolve()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only in (None, "harness"):
            compare_harness(program, Path(folder))
        if arguments.only in (None, "crash"):
            time_crash(program, Path(folder))
        if arguments.only in (None, "targets"):
            print(measure(program, "--bench")[0], flush=True)
        if arguments.only in (None, "kernels"):
            compare_kernels(program, Path(folder), arguments.kernels)


if __name__ == "__main__":
    main()
