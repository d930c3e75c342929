"""How a run's time grows with a case's nodes and segments. Usage: growth.py [PATH_TO_conformance-run]"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

WORST_RATIO = 15


def with_nodes(count: int) -> dict[str, Any]:
    nodes = [{"op": "sigmoid", "inputs": {"X": f"t{i}"}, "outputs": {"Y": f"t{i + 1}"}} for i in range(count)]
    return {
        "inputs": {"t0": {"dtype": "float32", "shape": [4], "fill": {"uniform": [-1, 1]}}},
        "nodes": nodes,
    }


def with_segments(count: int) -> dict[str, Any]:
    fill = {"segments": [{"width": 1, "fill": {"constant": i % 7}} for i in range(count)]}
    return {"inputs": {"X": {"dtype": "float32", "shape": [4, count], "fill": fill}}}


def seconds(program: str, case: dict[str, Any]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "case.json"
        path.write_text(json.dumps({"format": 1, "op": "sigmoid", "cases": [{"name": "grown", **case}]}))
        started = time.perf_counter()
        subprocess.run([program, path, "--backend", "emulator"], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


def main() -> int:
    program = sys.argv[1] if len(sys.argv) > 1 else "build/conformance-run"
    ratios = []
    for name, make, count in (("nodes", with_nodes, 100), ("segments", with_segments, 10_000)):
        small, large = (min(seconds(program, make(n)) for _ in range(3)) for n in (count, 10 * count))
        ratios.append(large / small)
        print(f"{count} {name}: {small:.2f} s; ten times as many take {ratios[-1]:.1f} times as long")
    return 0 if max(ratios) <= WORST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
