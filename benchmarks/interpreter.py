"""The backend ptx against Triton's own interpreter and the fiber emulator. Takes the build's folder."""

import json
import os
import sys
from pathlib import Path

from compare import HERE, measure, verdict


def main() -> None:
    build = Path(sys.argv[1] if len(sys.argv) > 1 else "build").resolve()
    works: list[str | Path] = [sys.executable, HERE / "triton_works.py"]
    ours = [build / "conformance-emulate", "--fast", *works]
    cores = os.sched_getaffinity(0)
    spread = json.loads(measure(*ours)[0])
    os.sched_setaffinity(0, {min(cores)})
    alone, theirs = (json.loads(measure(*way)[0]) for way in (ours, ["env", "TRITON_INTERPRET=1", *works]))
    rate = alone["norm_instructions"] / alone["norm"] / 1e9
    print(f"G thread-instructions a second on a norm: {verdict(rate, 2, at_least=True)}")
    for name, seconds in theirs.items():
        print(f"{name}: {alone[name] * 1e3:.1f} ms; Triton's interpreter {seconds * 1e3:.0f} ms")
        print(f"  times faster: {verdict(seconds / alone[name], 20, at_least=True)}")
        print(f"  times faster again on {len(cores)} cores: {alone[name] / spread[name]:.2f}", flush=True)
    os.sched_setaffinity(0, cores)
    ptx, fibers = (measure(build / "conformance-run", "--backend", name)[1] for name in ("ptx", "emulator"))
    print(f"The suite on {len(cores)} cores: {ptx:.0f} s; the fiber emulator {fibers:.0f} s")
    print(f"  times as long: {verdict(ptx / fibers, 3)}")


if __name__ == "__main__":
    main()
