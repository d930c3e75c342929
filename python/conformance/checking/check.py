"""`conformance.check`."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import torch

from conformance.checking import session
from conformance.checking.cases import EXAMPLE
from conformance.checking.programs import program, python_running, warm_workers
from conformance.checking.subject import Subject
from conformance.checking.warm import ADDRESS_VARIABLE
from conformance.checking.worker import USES_TRITON
from conformance.errors import CheckError, CheckWarning, Failure
from conformance.tracing.reference import Axes, DefinitionError
from conformance.tracing.server import Server

Report = dict[str, Any]

_BACKENDS = ("auto", "cuda", "ptx", "cpu")


def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    example_inputs: Any,
    *,
    precision: str = "standard",
    axes: Axes | None = None,
    keep: Collection[str] = (),
    overwrites: Collection[str] = (),
    backward: bool = False,
    deterministic: bool = True,
    alignment: int = 16,
    backend: str = "auto",
    cases: Sequence[str | os.PathLike[str]] = (),
    shrink: bool = True,
    seed: int = 0,
    timeout: float = 60,
) -> Report:
    """Returns the JSON report, or raises Failure or CheckError. docs/pytorch.md describes the options."""
    __tracebackhide__ = True
    if backend not in _BACKENDS:
        raise CheckError(f"backend is {backend!r}, and takes {', '.join(_BACKENDS)}")
    keep, overwrites = ([names] if isinstance(names, str) else names for names in (keep, overwrites))
    if backend == "auto" and torch.cuda.is_available():
        backend = "cuda"
    environment = {**os.environ, "CONFORMANCE_PYTHON": sys.executable}
    environment[ADDRESS_VARIABLE] = warm_workers(backend == "cuda")
    with contextlib.ExitStack() as unless_it_fails:
        folder = Path(tempfile.mkdtemp(prefix="conformance-"))
        unless_it_fails.callback(shutil.rmtree, folder)
        try:
            subject = Subject(kernel, reference, example_inputs, axes or {}, overwrites)
            subject.refuse_unknown("keep", keep)
            if backward:
                subject.add_backward(seed)
            extensions = subject.write_code(folder)
            files = [Path(file).absolute() for file in cases] or [subject.write_cases(folder, keep, seed)]
        except DefinitionError as error:
            raise CheckError(str(error)) from error.__cause__
        if backend in ("auto", "ptx"):
            _refuse_cuda_code(extensions)
        if backend == "auto":
            backend = "ptx" if _launches_triton(folder, environment, timeout) else "cpu"
        subject.write_implementation(folder, backend, alignment)

        flags = [
            "--backend",
            backend,
            "--precision",
            precision,
            "--profile",
            "kernel",
            "--timeout",
            str(timeout),
        ]
        flags += ["--jobs", "1" if backend == "cuda" else str(min(len(os.sched_getaffinity(0)), 4))]
        flags += [] if deterministic else ["--nondeterministic"]
        flags += ["--shrink", "--shrink-dir", str(folder / "shrunk")] if shrink else []
        done = _run(subject, folder, [*map(str, files), *flags], environment)
        saved = folder / "report.json"
        report: Report = json.loads(saved.read_text()) if saved.exists() else {}
        try:
            if done.returncode not in (0, 1) and not report.get("summary", {}).get("fail"):
                raise CheckError(done.stderr.strip().removeprefix("conformance-run: ") or done.stdout.strip())
            notes = _what_was_not_checked(report, subject.lacking) if done.returncode == 0 else []
        except CheckError:
            report.get("run", {})["complete"] = False
            raise
        finally:
            if report:
                session.record(report)
        if done.returncode != 0:
            unless_it_fails.pop_all()
            failure = Failure(f"the kernel does not conform\n{done.stdout.strip()}")
            failure.report, failure.folder = report, folder
            raise failure
    for note in notes:
        warnings.warn(note, CheckWarning, stacklevel=2)
    return report


def _refuse_cuda_code(extensions: list[Path]) -> None:
    """Its launches would do nothing, and seem a fault of the kernel."""
    for file in extensions:
        # The section by which nvcc registers kernels.
        if b".nvFatBinSegment\0" in file.read_bytes():
            raise CheckError(
                f"{file} holds CUDA kernels, which run only on a GPU from a PyTorch extension. Without one, "
                'build them as a plugin for the backend ptx, or pass backend="cpu" to check its CPU code'
            )


def _launches_triton(folder: Path, environment: dict[str, str], timeout: float) -> bool:
    if importlib.util.find_spec("triton") is None:
        return False
    probe = "from conformance.checking.warm import hand_over\n"
    probe += "hand_over('conformance.checking.worker', sys.argv[1:], descriptors=3)"
    command = [*python_running(probe), str(folder / "kernel.py")]
    try:
        # The time covers PyTorch's first import too.
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60 + timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == USES_TRITON


def _run(
    subject: Subject, folder: Path, arguments: list[str], environment: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    """This process is the tracer meanwhile."""
    command = [str(program("conformance-run")), *arguments, "--json", str(folder / "report.json")]
    command += ["--impl", str(folder / "kernel.py"), "--reference", str(folder / "reference.py")]
    with contextlib.ExitStack() as held:
        server = held.enter_context(Server(lambda _: subject.references))
        out = held.enter_context(open(folder / "console.txt", "w+", errors="replace"))
        environment = environment | {"CONFORMANCE_TRACER": server.address}
        err = held.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
        has_ended, alive = os.pipe()
        held.callback(os.close, has_ended)
        with os.fdopen(alive, "w"):
            run = subprocess.Popen(command, env=environment, stdout=out, stderr=err, pass_fds=[alive])
        held.callback(run.wait)
        held.callback(run.kill)
        server.serve_until_readable(has_ended)
        code = run.wait()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(command, code, out.read(), err.read())


def _what_was_not_checked(report: Report, lacking: Collection[str]) -> list[str]:
    __tracebackhide__ = True
    notes = [
        f"{op} has no rule, so the results were held to accuracy alone, against float64" for op in lacking
    ]
    for case in report["cases"]:
        if case["id"].endswith(f"/{EXAMPLE}") and case["status"] == "skip":
            raise CheckError(f"{case['id']} did not run: {case['message']}")
        if case["id"].endswith(f"/{EXAMPLE}") and case.get("weak"):
            notes.append(f"{case['id']} says little: {case['weak']}")
    checks = [
        own for case in report["cases"] for own in case["checks"] if own["name"] in ("values", "accuracy")
    ]
    if unjudged := {own["tensor"] for own in checks} - {
        own["tensor"] for own in checks if own["status"] == "pass"
    }:
        raise CheckError(
            f"no case could judge {min(unjudged)}: the reference is not finite or leaves it unwritten"
        )
    if skipped := [case for case in report["cases"] if case["status"] == "skip"]:
        first = skipped[0]
        notes.append(f"{len(skipped)} cases did not run, such as {first['id']}: {first['message']}")
    return notes
