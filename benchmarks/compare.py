"""Prints the whole comparison with PyTorch, from one run on a machine with a GPU."""

import argparse
import json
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
        return sum(
            case["seconds"] for case in json.loads((folder / "report.json").read_text())["cases"]
        ) / copies, memory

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
    (small, _), (casual, _) = check(128, 2000), script(128, 2000)
    print(f"  128 x 128, 2000 times: {small * 1e3:.2f} ms each; the script {casual * 1e3:.2f} ms")
    print(f"    share of the script's time: {verdict(small / casual, 0.5)}")
    print("Seconds from start to exit")
    for name, arguments, limit in (
        ("the suite without large cases", ["--skip-tag", "huge", "--skip-tag", "fills_gpu"], 30),
        ("one case", ["--case", "gated_add/model/T=float32,C=2048,tokens=1"], 1),
        ("--list", ["--list"], 0.2),
    ):
        print(f"  {name}: {verdict(measure(program, '--backend', 'cuda', *arguments)[1], limit)}", flush=True)


def time_peers(share: int, all_compiled: Any, gpu: Any, results: Any) -> None:
    """Processes compile side by side, and then time one after another."""
    import peers
    import torch

    try:
        for work in peers.WORKS[share::COMPILERS]:
            peers.Graph(work, compiled=not work.eager_only)
            torch.cuda.empty_cache()
        all_compiled.wait()
    except BaseException:
        all_compiled.abort()
        raise
    with gpu:
        for work in peers.WORKS[share::COMPILERS]:
            ways = [False] if work.eager_only else [False, True]
            results[work.op, work.size] = [
                peers.Graph(work, compiled).seconds_per_call() for compiled in ways
            ]
        torch.cuda.empty_cache()
    all_compiled.wait()


def compare_kernels(program: Path, folder: Path) -> None:
    import peers

    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Or each compiler would start a pool of its own.
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        shared = (manager.Barrier(COMPILERS), manager.Lock(), manager.dict())
        with context.Pool(COMPILERS) as pool:
            pool.starmap(time_peers, [(share, *shared) for share in range(COMPILERS)], chunksize=1)
            pool.close()
            pool.join()
        times = dict(shared[2])

    cases = []
    for work in peers.WORKS:
        inputs = {
            name: {"dtype": peers.dtype_of(name), "shape": shape, "fill": {"uniform": [-1, 1]}}
            for name, shape in work.shapes.items()
        }
        cases.append(
            {
                "op": work.op,
                "name": work.size,
                "inputs": inputs | work.inputs,
                "bench": {"layers": work.layers},
                **work.case,
            }
        )
    output = measure(program, "--bench", write_cases(folder, cases))[0]
    print(f"\n{'microseconds for one call':32}{'built-in':>9}{'eager':>9}{'compiled':>9}  first over last")
    for work, total in zip(
        peers.WORKS, re.findall(r"^  kernels +([\d.]+) us", output, re.MULTILINE), strict=True
    ):
        row = [float(total) / work.layers, *(seconds * 1e6 for seconds in times[work.op, work.size])]
        ratio = f"{row[0] / row[-1]:.2f}" if work.limit is None else verdict(row[0] / row[-1], work.limit)
        print(f"{work.op + ' ' + work.size:32}{''.join(f'{value:9.2f}' for value in row):27}  {ratio}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="conformance-run")
    parser.add_argument("--only", choices=["harness", "targets", "kernels"])
    arguments = parser.parse_args()
    program = arguments.program.resolve()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only in (None, "harness"):
            compare_harness(program, Path(folder))
        if arguments.only in (None, "targets"):
            print(measure(program, "--bench")[0], flush=True)
        if arguments.only in (None, "kernels"):
            compare_kernels(program, Path(folder))


if __name__ == "__main__":
    main()
