"""Runs the built programs as a user would."""

import functools
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.paths import BUILD, RUN


def attempt(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def shell(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def emulate(*command):
    return attempt(BUILD / "conformance-emulate", *command, timeout=120)


@functools.cache
def has_gpu():
    """A GPU that is there but cannot be used counts, so that its tests fail and do not vanish."""
    probe = attempt(RUN, "--backend", "cuda", "--case", "add/empty")
    return not probe.stderr.startswith("conformance-run: no usable CUDA device")


@dataclass
class Run:
    code: int
    out: str
    err: str
    report: dict | None

    @property
    def cases(self):
        return {case["id"]: case for case in self.report["cases"]}

    @property
    def checks(self):
        return [check for case in self.report["cases"] for check in case["checks"]]

    @property
    def failed_checks(self):
        return [check for check in self.checks if check["status"] == "fail"]

    @property
    def failed_names(self):
        return {check["name"] for check in self.failed_checks}


def statuses(result):
    return [case["status"] for case in result.report["cases"]]


def report_tool(*arguments):
    return attempt(BUILD / "conformance-report", *arguments)


def python_with(package):
    """The first interpreter that has the package. Skips the test if none has."""
    probe = f"import importlib.util as u; exit(u.find_spec({package!r}) is None)"
    for python in (sys.executable, "/usr/bin/python3"):
        if Path(python).exists() and subprocess.run([python, "-c", probe], check=False).returncode == 0:
            return python
    return pytest.skip(f"no python3 has {package}")


def environment_with(variant=None, python=sys.executable):
    path = f"{Path(python).parent}:{os.environ['PATH']}"
    return os.environ | {"CONFORMANCE_VARIANT": variant or "", "PATH": path}
