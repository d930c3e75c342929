"""Runs the built programs as a user would. CONFORMANCE_BUILD_DIR says where they are."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CONFORMANCE_BUILD_DIR", ROOT / "build")).resolve()
RUN = BUILD / "conformance-run"
BACKEND = os.environ.get("CONFORMANCE_TEST_BACKEND", "emulator")
PLUGIN = BUILD / "tests" / f"variants_{BACKEND}.so"

emulator_only = pytest.mark.skipif(BACKEND != "emulator", reason="only the emulator can show this safely")
gpu_only = pytest.mark.skipif(BACKEND != "cuda", reason="needs a GPU")


def pytest_sessionstart(session):
    probe = subprocess.run(
        [RUN, "--backend", BACKEND, "--case", "add/empty"], capture_output=True, text=True, check=False
    )
    if "no usable CUDA device" in probe.stderr:
        pytest.exit(probe.stderr, returncode=77)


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
    def failed_checks(self):
        checks = [check for case in self.report["cases"] for check in case["checks"]]
        return [check for check in checks if check["status"] == "fail"]

    @property
    def failed_names(self):
        return {check["name"] for check in self.failed_checks}


def report_tool(*arguments):
    return subprocess.run(
        [BUILD / "conformance-report", *arguments], capture_output=True, text=True, check=False
    )


def python_with(package):
    """The first interpreter that has the package. Skips the test if none has."""
    probe = f"import importlib.util as u; exit(u.find_spec({package!r}) is None)"
    for python in (sys.executable, "/usr/bin/python3"):
        if Path(python).exists() and subprocess.run([python, "-c", probe], check=False).returncode == 0:
            return python
    return pytest.skip(f"no python3 has {package}")


def variant_environment(variant):
    return {**os.environ, "CONFORMANCE_VARIANT": variant or ""}


@pytest.fixture
def run(tmp_path):
    def invoke(*arguments, variant=None, plugin=PLUGIN, python=sys.executable):
        report = tmp_path / "out" / "report.json"
        report.parent.mkdir(exist_ok=True)
        report.unlink(missing_ok=True)
        command = [RUN, *arguments]
        if "--backend" not in arguments:
            command += ["--backend", BACKEND]
        if "--json" not in arguments:
            command += ["--json", report]
        if variant is not None:
            command += ["--impl", plugin]
        environment = variant_environment(variant)
        environment["PATH"] = f"{Path(python).parent}:{environment['PATH']}"
        done = subprocess.run(command, capture_output=True, env=environment, timeout=600, check=False)
        parsed = json.loads(report.read_text()) if report.exists() else None
        return Run(done.returncode, done.stdout.decode(), done.stderr.decode(errors="replace"), parsed)

    return invoke


def gated_add_case(name="small", width=8, **extra):
    def tensor(columns):
        return {"dtype": "float32", "shape": [4, columns], "fill": {"uniform": [-3, 3]}}

    return {"name": name, "inputs": {"X": tensor(width), "Y": tensor(width), "gate": tensor(1)}, **extra}


@pytest.fixture
def case_file(tmp_path):
    def write(*cases, op="gated_add", name="cases.json"):
        path = tmp_path / name
        path.write_text(json.dumps({"format": 1, "op": op, "cases": cases}, indent=1, ensure_ascii=False))
        return path

    return write
