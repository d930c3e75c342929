"""Runs clang-tidy over the named sources, with the flags of a configured build.

Kernels are checked as the emulator builds them, but for the plain CUDA programs.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

COMMON_HEADERS = "algorithm chrono filesystem functional map memory optional set string variant fmt/format.h"
# Files with the same flags, from which on precompiling pays.
MANY = 8
PLAIN_CUDA = {
    Path(name).resolve()
    for name in ("benchmarks/plain_kernels.cu", "examples/reverse.cu", "tests/faults/hopper/pipeline.cu")
}


def preprocessor_flags(command: str) -> list[str]:
    """Leaves out the flags that only GCC knows."""
    words = shlex.split(command)
    flags = [word for word in words if re.match(r"-[DI]|-std=", word)]
    return flags + [f"-isystem{words[i + 1]}" for i, word in enumerate(words) if word == "-isystem"]


def precompile(flags: tuple[str, ...], header: Path) -> list[str]:
    """The flags that take the common headers ready parsed, which saves a third of the time."""
    names = COMMON_HEADERS.split() + ["Eigen/Core"] * any("eigen" in flag for flag in flags)
    header.write_text("".join(f"#include <{name}>\n" for name in names))
    parsed = str(header.with_suffix(".pch"))
    subprocess.run(
        ["clang++-22", *flags, "-xc++-header", "-fpch-instantiate-templates", header, "-o", parsed],
        check=True,
    )
    return ["-include-pch", parsed]


def check(file: Path, flags: list[str]) -> bool:
    command = ["clang-tidy-22", "--quiet", "--config-file=.clang-tidy", str(file), "--", "-xc++", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout + done.stderr, flush=True)
    return done.returncode == 0


def main(build: Path, sources: list[Path]) -> int:
    entries = json.loads((build / "compile_commands.json").read_text())
    known = {Path(e["file"]): preprocessor_flags(e["command"]) for e in entries if e["file"].endswith(".cpp")}
    fallback = [*known[Path("harness/main/run.cpp").resolve()], f"-I{build}/tests"]
    # Without the toolkit these have no headers to be checked against.
    sources = [
        file for file in sources if file in known or file.suffix == ".cu" or file.parent.name != "cuda"
    ]
    sources = [file for file in sources if file not in PLAIN_CUDA or shutil.which("nvcc")]
    flags = {file: tuple(known.get(file, fallback)) for file in sources}
    if nvcc := shutil.which("nvcc"):
        toolkit = Path(nvcc).resolve().parents[1]
        as_cuda = (
            "-xcuda",
            "-std=c++20",
            "--cuda-host-only",
            "-D_CG_CLUSTER_INTRINSICS_AVAILABLE",
            f"--cuda-path={toolkit}",
            f"-isystem{toolkit}/include/cccl",
        )
        flags |= dict.fromkeys(PLAIN_CUDA & flags.keys(), as_cuda)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        common = [own for own, count in Counter(flags.values()).items() if count >= MANY]
        ready = {own: precompile(own, Path(folder, f"{i}.hpp")) for i, own in enumerate(common)}
        clean = list(pool.map(lambda file: check(file, [*flags[file], *ready.get(flags[file], [])]), sources))
    print(f"clang-tidy: {sum(clean)} of {len(clean)} files are clean")
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), [Path(name).resolve() for name in sys.argv[2:]]))
