"""Prints those of the named sources on which clang-tidy could say something else than at a base commit.

Usage: affected.py BASE SOURCE..., at the top of a checkout. The names it prints end with NUL.
"""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

SETTINGS = {Path(".clang-tidy"), Path(".ci/tidy.py")}
# The headers that CMake writes, and what it makes them from.
GENERATED = {"html_assets.hpp": "reports/html/*", "variant_names.hpp": "tests/faults/*.c*"}
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)


def git_names(*arguments: str) -> set[Path]:
    output = subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout
    return {Path(name) for name in output.split("\0") if name}


def changed_since(base: str) -> set[Path] | None:
    """Committed or not. None if this clone lacks the base."""
    try:
        tracked = git_names("diff", "-z", "--name-only", "--no-renames", f"{base}^{{commit}}", "--")
    except subprocess.CalledProcessError:
        return None
    return tracked | git_names("ls-files", "-z", "--others", "--exclude-standard")


@functools.cache
def included_by(file: Path) -> set[Path]:
    """Every path that an #include could mean, also under a false #if, and also if no such file is left."""
    paths: set[Path] = set()
    for name in INCLUDE.findall(file.read_text()) if file.is_file() else []:
        paths |= {Path(os.path.normpath(Path(folder, name))) for folder in (file.parent, ".", "include")}
        if name in GENERATED:
            paths |= set(Path().glob(GENERATED[name]))
    return paths


def inputs_of(source: Path) -> set[Path]:
    found, waiting = {source}, [source]
    while waiting:
        new = included_by(waiting.pop()) - found
        found |= new
        waiting += new
    return found


def affected(base: str, sources: list[Path]) -> list[Path]:
    changed = changed_since(base)
    if changed is None or changed & SETTINGS:
        return sources
    return [source for source in sources if inputs_of(source) & changed]


if __name__ == "__main__":
    base, *names = sys.argv[1:]
    chosen = affected(base, [Path(name) for name in names])
    print(f"clang-tidy: {len(chosen)} of {len(names)} files to check", file=sys.stderr)
    sys.stdout.write("".join(f"{source}\0" for source in chosen))
