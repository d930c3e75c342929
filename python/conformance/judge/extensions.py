"""Makes PyTorch's builds of extensions quick, and fit for the interpreter."""

from __future__ import annotations

import fcntl
import importlib
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import Any

import torch

from conformance.judge.request import digest_of

_INCLUDES = Path(torch.__path__[0], "include")
# nvcc has no precompiled headers, and reads all of PyTorch's three times. So it gets only those that the
# source names. These take the place of the ones that would bring in the rest.
_LEFT_EMPTY = (
    "torch/library.h",
    "torch/csrc/autograd/variable.h",
    "torch/csrc/autograd/generated/variable_factories.h",
)
_FRONTS = ("torch/extension.h", "torch/torch.h", "torch/all.h")
_ALWAYS = ("algorithm", "cfloat", "climits", "cmath", "iostream", "limits", "vector", "ATen/core/Tensor.h")
_ALWAYS_TOO = ("ATen/Dispatch.h", "ATen/DeviceGuard.h", "ATen/TensorOperators.h")
# These need the rest. at::tensor would compile, but infers other types than torch::tensor.
_NEEDS_ALL = re.compile(r"PYBIND11|pybind|TORCH_LIBRARY|::(tensor|autograd|nn|indexing)\b")


def _variable(rules: str, name: str) -> str:
    found = re.search(rf"^{name} = (.*)$", rules, re.MULTILINE)
    return found[1] if found else ""


def _with_flags(rules: str, name: str, *flags: str) -> str:
    return rules.replace(f"\n{name} = ", f"\n{name} = {shlex.join(flags).replace('$', '$$')} ", 1)


def _write(file: Path, text: str) -> None:
    """A new date would have it compiled again."""
    if not file.exists() or file.read_text() != text:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)


def _with_ptx_and_lines(rules: str) -> str:
    flags = _variable(rules, "cuda_cflags")
    targets = sorted(set(re.findall(r"arch=(compute_\w+)", flags)))
    lacking = [f"-gencode=arch={own},code={own}" for own in targets if f"code={own}" not in flags]
    return _with_flags(rules, "cuda_cflags", "-lineinfo", *lacking)


def _with_precompiled_header(rules: str) -> str:
    """The compiler passes over one that does not suit a file."""
    flags = [own for own in shlex.split(_variable(rules, "cflags")) if "TORCH_EXTENSION_NAME" not in own]
    # Where a solution's own headers lie makes no difference to PyTorch's.
    command = [*shlex.split(_variable(rules, "cxx")), *(own for own in flags if not own.startswith("-I"))]
    # Each set of flags takes half a gigabyte, so only the usual ones get a header.
    usual = [own for own in command if not re.match("-O|-W", own)]
    if any(not re.match("-DTORCH|-D_GLIBCXX|-DPYBIND|-isystem|-fPIC|-std=|[^-]", own) for own in usual):
        return rules
    is_optimised = any(re.match("-O[^0]", own) for own in command)
    command = [*usual, *["-O2"] * is_optimised]
    version = subprocess.run([command[0], "--version"], capture_output=True, check=True).stdout
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "conformance", "headers")
    header = cache / digest_of(command, version, torch.__version__) / "torch/extension.h"
    header.parent.mkdir(parents=True, exist_ok=True)
    with open(header.with_name("lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not header.with_suffix(".h.gch").exists():
            _write(header, f'#include "{_INCLUDES}/torch/extension.h"\n')
            unfinished = header.with_suffix(".part")
            subprocess.run([*command, "-x", "c++-header", header, "-o", unfinished], check=True)
            unfinished.rename(header.with_suffix(".h.gch"))
    return _with_flags(rules, "cflags", f"-I{header.parents[1]}")


def _with_few_headers(rules: str, folder: Path) -> str:
    files = [Path(own) for own in re.findall(r"^build .*: cuda_compile (\S+)$", rules, re.MULTILINE)]
    text = "".join(own.read_text(errors="replace") for own in files)
    if not files or _NEEDS_ALL.search(text):
        return rules
    named = {f"ATen/ops/{own}.h" for own in re.findall(r"\b(?:torch|at)::(\w+?)(?:_out)?\b", text)}
    wanted = [*_ALWAYS, *_ALWAYS_TOO, *sorted(own for own in named if (_INCLUDES / own).exists())]
    contents = {name: ["torch/types.h"] * (name in _FRONTS) for name in (*_FRONTS, *_LEFT_EMPTY)}
    for name, headers in (contents | {"ATen/ATen.h": wanted}).items():
        _write(folder / name, "".join(f"#include <{own}>\n" for own in headers))
    return _with_flags(rules, "cuda_cflags", f"-I{folder}", "-DAT_PER_OPERATOR_HEADERS")


def speed_up_builds() -> None:
    """For the rest of this process."""
    builder: Any = importlib.import_module("torch.utils.cpp_extension")
    usual = builder._run_ninja_build

    def build(build_directory: str, verbose: bool, error_prefix: str) -> None:
        file, mark = Path(build_directory, "build.ninja"), Path(build_directory, "needs_all_headers")
        whole = _with_precompiled_header(_with_ptx_and_lines(file.read_text()))
        brief = whole if mark.exists() else _with_few_headers(whole, file.with_name("few_headers"))
        if brief != whole:
            file.write_text(brief)
            try:
                usual(build_directory, False, error_prefix)
                return
            except RuntimeError:
                # Only the real headers can show that the fault is the source's.
                mark.touch()
        file.write_text(whole)
        # If it is verbose, the compiler's errors are printed and not raised.
        usual(build_directory, False, error_prefix)

    builder._run_ninja_build = build
