"""Runs the suite on every installed library that has an adapter, and writes one page about them all."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from conformance.comparison.page import Outcome, render


@dataclass(frozen=True)
class Library:
    name: str
    modules: tuple[str, ...]
    # Without a GPU: the backend that runs it, if any does.
    substitute: str | None = "cpu"


LIBRARIES = (
    *(Library(f"pytorch{part}", ("torch",)) for part in ("", "-compiled", "-math", "-flash")),
    *(Library(f"pytorch{part}", ("torch",), None) for part in ("-efficient", "-cudnn")),
    Library("fla-core", ("fla", "torch", "triton"), "ptx"),
    Library("liger-kernel", ("liger_kernel", "torch", "triton"), "ptx"),
    Library("onnxruntime", ("onnxruntime", "onnx")),
)
_OWN_FLAGS = ("--impl", "--backend", "--json", "--html", "--list", "--bench")


def _has_gpu() -> bool:
    """Asked in another process, so that this one holds no part of it."""
    probe = [sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]
    return subprocess.run(probe, stderr=subprocess.DEVNULL, check=False).returncode == 0


def _obstacle(library: Library, has_gpu: bool) -> str | None:
    if lacking := [name for name in library.modules if importlib.util.find_spec(name) is None]:
        return f"{lacking[0]} is not installed"
    return None if has_gpu or library.substitute else "it needs a GPU"


def _run(program: Path, library: Library, has_gpu: bool, folder: Path, flags: list[str]) -> Outcome:
    report = folder / f"{library.name}.json"
    command = [str(program), "--impl", library.name, "--profile", "kernel", *flags]
    command += ["--json", str(report), "--html", str(report.with_suffix(".html"))]
    command += [
        f"--skip-tag={tag}" for tag in ("huge", "fills_gpu") if not {tag, f"--tag={tag}"} & set(flags)
    ]
    command += ["--backend", "ptx"] * (library.substitute == "ptx" and not has_gpu)
    environment = {**os.environ, "CONFORMANCE_PYTHON": sys.executable}
    report.unlink(missing_ok=True)
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, errors="replace", check=False
    )
    if not report.exists():
        return Outcome(library.name, message=done.stderr.strip(), is_broken=True)
    found = json.loads(report.read_text())
    # A selection need not suit every library, and the page shows each operator of which nothing ran.
    is_whole = found["run"]["complete"] and report.with_suffix(".html").exists()
    has_verdict = done.returncode in (0, 1) or bool(flags)
    return Outcome(library.name, found, done.stderr.strip(), is_broken=not (is_whole and has_verdict))


def main(program: Path, words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="conformance-compare",
        description=__doc__,
        epilog="Other flags, such as --case or --jobs, go to conformance-run. "
        "Exit code: 0 all conformed, 1 a case failed, 2 a library could not be run, or nothing ran.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--out", type=Path, default=Path("comparison"), metavar="DIR", help="default: comparison"
    )
    names = [library.name for library in LIBRARIES]
    parser.add_argument("--library", action="append", choices=names, help="only this one (can be repeated)")
    arguments, flags = parser.parse_known_args(words)
    if taken := [flag for flag in flags if flag.partition("=")[0] in _OWN_FLAGS]:
        parser.error(f"{taken[0]} does not apply to a comparison")
    page = arguments.out / "index.html"
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        page.unlink(missing_ok=True)
    except OSError as error:
        parser.error(str(error))

    has_gpu = _has_gpu()
    outcomes = []
    # Ctrl-C also reaches conformance-run, which ends early with a report. What has run still gets its page.
    interrupted = threading.Event()
    signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    for library in LIBRARIES:
        if library.name not in (arguments.library or names):
            continue
        if interrupted.is_set():
            outcomes.append(Outcome(library.name, message="interrupted", is_broken=True))
        elif obstacle := _obstacle(library, has_gpu):
            outcomes.append(Outcome(library.name, message=obstacle, is_broken=bool(arguments.library)))
        else:
            outcomes.append(_run(program, library, has_gpu, arguments.out, flags))
        print(f"{library.name}: {outcomes[-1].summary()}", flush=True)
    page.write_text(render(outcomes, flags), encoding="utf-8")
    print(f"The page is {page.absolute()}")
    if any(own.is_broken for own in outcomes) or not any(own.ran() for own in outcomes):
        return 2
    return 1 if any(own.count("fail", "xpass") for own in outcomes) else 0
