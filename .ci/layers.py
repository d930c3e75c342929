"""Holds the C++ sources to their layers: a file may include only its own folder and the layers before it."""

import re
import sys
from pathlib import Path

# By tree, lowest first. docs/internals/architecture.md says what each is for.
LAYERS = {
    "reference": ["numbers", "model", "graph", "operators", "outside"],
    "device": ["runtime", "host", "cuda", "emulator", "interpreted", "kernels", "tensor_core"],
    "ptx": [
        *["syntax", "memory", "machine", "analysis", "instructions", "matrices", "pipelines", "execute"],
        *["host", "order", "detectors", "device", "cudart", "libraries", "driver", "backend"],
    ],
    "harness": [
        *["support", "json", "inputs", "case", "values", "execute", "procedure", "check", "outside"],
        *["workers", "shrink", "bench", "library", "emulate", "cli", "main"],
    ],
}
# What a tree may see of the others.
OPEN_TO = {
    "harness": {
        "reference/numbers",
        "reference/model",
        "reference/graph",
        "device/runtime",
        "device/host",
        "device/interpreted",
        "reports",
    },
    "ptx": {"device/runtime", "device/host", "device/emulator", "device/interpreted"},
}
MOST_FILES = 32
SUFFIXES = {".cpp", ".hpp", ".cu", ".cuh"}
INCLUDE = re.compile(r'^#include "((?:reference|device|ptx|harness|reports)/[^"]+)"', re.MULTILINE)


def allowed_from(folder: Path) -> set[str] | None:
    """None for a folder that is no layer."""
    tree = folder.parts[0]
    if tree == "reports":
        return {tree}
    if len(folder.parts) != 2 or folder.name not in LAYERS[tree]:
        return None
    below = {f"{tree}/{name}" for name in LAYERS[tree][: LAYERS[tree].index(folder.name) + 1]}
    return below | OPEN_TO.get(tree, set())


def problems_in(root: Path) -> list[str]:
    problems = []
    files = [
        path.relative_to(root)
        for tree in (*LAYERS, "reports")
        for path in sorted((root / tree).rglob("*"))
        if path.suffix in SUFFIXES
    ]
    for file in files:
        text = (root / file).read_text()
        allowed = allowed_from(file.parent)
        if allowed is None:
            problems.append(f"{file} is in no layer")
            continue
        for included in INCLUDE.findall(text):
            if str(Path(included).parent) not in allowed:
                problems.append(f"{file} includes {included}, which is not in a layer below it")
    # The folders of operators and kernels are lists, and grow with every operator.
    for folder in sorted({file.parent for file in files if file.parent.name not in ("operators", "kernels")}):
        if sum(file.parent == folder for file in files) > MOST_FILES:
            problems.append(f"{folder} has more than {MOST_FILES} source files: split it")
    return problems


if __name__ == "__main__":
    found = problems_in(Path(sys.argv[1]))
    print("\n".join(found) or "layers: every include points down")
    sys.exit(1 if found else 0)
