"""Runs the built programs as a user would. CONFORMANCE_BUILD_DIR says where they are."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CONFORMANCE_BUILD_DIR", ROOT / "build")).resolve()
RUN = BUILD / "conformance-run"
BACKEND = os.environ.get("CONFORMANCE_TEST_BACKEND", "emulator")
PLUGIN = BUILD / "tests" / f"variants_{BACKEND}.so"

emulator_only = pytest.mark.only_on("emulator")
gpu_only = pytest.mark.only_on("cuda")
SKIPPED = 77  # The exit code that ctest shows as a skip.


def attempt(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def shell(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pytest_configure(config):
    config.addinivalue_line("markers", "only_on(backend): the other backend's run leaves this test out")


def pytest_sessionstart(session):
    probe = attempt(RUN, "--backend", BACKEND, "--case", "add/empty")
    if probe.stderr.startswith("conformance-run: no usable CUDA device"):
        pytest.exit(probe.stderr, returncode=SKIPPED)


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if all(m.args[0] == BACKEND for m in item.iter_markers("only_on"))]


def pytest_sessionfinish(session, exitstatus):
    """A file with a skipped test has not passed."""
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if skipped and exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        session.exitstatus = SKIPPED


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
        environment = environment_with(variant, python)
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


NUMPY_GATED_ADD = """
import ctypes, os, time
import numpy as np
from math import *
DEVICE = "cpu"
def gated_add(inputs, outputs, attrs):
    x, y, gate = (np.asarray(inputs[name]) for name in ("X", "Y", "gate"))
    out = np.asarray(outputs["output"])
    out[...] = x + y * gate
"""


@pytest.fixture
def script(tmp_path):
    """Writes an implementation. `body` goes on with the last function of `text`."""

    def write(text, body=""):
        path = tmp_path / "my impl.py"
        path.write_text(text + textwrap.indent(body, "    "))
        return path

    return write


def build_project(source, folder, prefix):
    """Builds a CMake project against the copy that is installed in `prefix`."""
    shell("cmake", "-G", "Ninja", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    shell("cmake", "--build", folder)


def build_reference(folder, text):
    """Builds an outside operator's library from the text."""
    library = folder / "reference.so"
    includes = [f"-I{path}" for path in (ROOT, ROOT / "include", "/usr/include/eigen3")]
    core = BUILD / "reference/libconformance_reference_core.a"
    flags = [
        "-std=c++20",
        "-fPIC",
        "-shared",
        "-DEIGEN_MAX_ALIGN_BYTES=64",
        "-Wl,--undefined=conformance_reference,-Bsymbolic",
    ]
    shell("g++", *flags, *includes, "-xc++", "-", "-xnone", core, "-o", library, input=text)
    return library


def statuses(result):
    return [case["status"] for case in result.report["cases"]]


def nvcc(folder, text, *flags, runtime="shared", code="compute_80"):
    """Builds the text. Skips the test without the CUDA Toolkit."""
    compiler = shutil.which("nvcc") or pytest.skip("there is no nvcc")
    (folder / "source.cu").write_text(text)
    target = f"-gencode=arch=compute_80,code={code}"
    shell(
        compiler,
        "-w",
        "-lineinfo",
        target,
        f"-cudart={runtime}",
        *flags,
        "source.cu",
        "-o",
        "built",
        cwd=folder,
    )
    return folder / "built"
