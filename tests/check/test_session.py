"""The pytest plugin, and what many checks in one run leave behind."""

import json
import os
import pty
import re
import subprocess

import jsonschema
import pytest

from support.checks import PYTEST, environment_in, run_in
from support.paths import ROOT

HEAD = "import ctypes, os, shutil, signal, time, pytest, torch, conformance\n"
TESTS = """
def check(kernel, reference=lambda x: x + x):
    conformance.check(kernel, reference, torch.randn(8), backend="cpu", shrink=False)

@pytest.mark.parametrize("factor", [2, 2.001], ids=["right", "<wrong>"])
def test_doubling(factor):
    check(lambda x: x * factor)

def test_unusable():
    check(abs, lambda x: x.view(3))

def test_killed():
    check(abs, lambda x: os.kill(os.getpid(), signal.SIGKILL))
"""


def report_in(folder):
    report = json.loads((folder / "conformance-report.json").read_text())
    jsonschema.validate(report, json.loads((ROOT / "reports/report.schema.json").read_text()))
    return report


def test_a_run_under_xdist_lists_every_check_in_one_report(tmp_path):
    (tmp_path / "test_mine.py").write_text(HEAD + TESTS)
    done = run_in(tmp_path, *PYTEST, "-n", "1")
    assert "3 failed, 1 passed" in done.stdout, done.stdout + done.stderr
    report = report_in(tmp_path)
    cases = {case["op"].removeprefix("test_mine.py::test_"): case for case in reversed(report["cases"])}
    assert {name: case["status"] for name, case in cases.items()} == {
        "doubling[right]": "pass",
        "doubling[right] backward": "pass",
        "doubling[<wrong>]": "fail",
        "unusable": "skip",
        "killed": "skip",
    }
    assert "fails on its example" in cases["unusable"]["message"]
    assert not report["run"]["complete"]
    ((test, domain),) = report["run"]["domains"].items()
    assert f"{test} passed with: {domain}" in done.stdout and domain.startswith("x.shape[0] 1 to 4,097;")
    assert "<wrong>" not in (tmp_path / "conformance-report.html").read_text()
    assert "python/conformance" not in done.stdout.partition("test_unusable")[0]


UNREACHED = """
import triton, triton.language as tl

@triton.jit
def double(x, y, n):
    place = tl.program_id(0) * 32 + tl.arange(0, 32)
    value = tl.load(x + place, place < n)
    if n > 100000:
        tl.store(x + place, value, place < n)
    tl.store(y + place, 2 * value, place < n)

def kernel(x):
    y = torch.empty_like(x)
    double[(triton.cdiv(len(x), 32),)](x, y, len(x))
    return y

def test_it():
    conformance.check(kernel, lambda x: 2 * x, torch.randn(40), backend="ptx", keep="x", strides=False)
"""


def test_the_summary_has_the_lines_that_no_case_reached(tmp_path):
    """Each copy has its own, though Triton takes them for one kernel."""
    for name in ("mine", "copy"):
        (tmp_path / f"test_{name}.py").write_text(HEAD + UNREACHED)
    shown = run_in(tmp_path, *PYTEST).stdout
    assert (
        "no case reached test_copy.py:10\nno case reached test_mine.py:10\n" in shown and "2 passed" in shown
    )
    assert report_in(tmp_path)["run"]["lines"][0]["unreached"] == [10]


INTERRUPTED = """
def test_long():
    caller = os.getpid()
    def kernel(x):
        if x.abs().max() < 1e-3:
            time.sleep(3)
            os.kill(caller, signal.SIGINT)
            time.sleep(60)
        return x * 2
    conformance.check(kernel, lambda x: x * 2, torch.randn(8), backend="cpu")
"""


def test_a_long_check_shows_progress_and_is_reported_when_interrupted(tmp_path):
    (tmp_path / "test_mine.py").write_text(HEAD + INTERRUPTED)
    # It would be too long for the address of a socket.
    temporary = tmp_path / ("deep" * 40)
    temporary.mkdir()
    screen, terminal = pty.openpty()
    environment = environment_in(temporary) | {"TERM": "xterm"}
    done = subprocess.run(
        PYTEST, cwd=tmp_path, env=environment, stdout=terminal, stderr=terminal, check=False
    )
    shown = os.read(screen, 1 << 16).decode()
    for descriptor in (screen, terminal):
        os.close(descriptor)
    assert done.returncode == pytest.ExitCode.INTERRUPTED, shown
    assert re.search(r"conformance: \d+ of \d+ cases, \d+ s", shown), shown
    report = report_in(tmp_path)
    assert [case.get("message") for case in report["cases"][:2]] == [None, "the check was interrupted"]
    assert not report["run"]["complete"]
    assert not [file for file in temporary.iterdir() if "conformance" in file.name]


MANY = """
import contextlib, json, pathlib, tempfile
from support.checks import AS_GIVEN, times

def processes():
    own = [os.getpid()]
    for file in pathlib.Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            own += [file.parent.name] * (f"PPid:\\t{os.getpid()}\\n" in file.read_text())
    return own

def level():
    pages = sum(int(open(f"/proc/{own}/statm").read().split()[1]) for own in processes())
    descriptors = sum(len(os.listdir(f"/proc/{own}/fd")) for own in processes())
    files = [name for name in os.listdir(tempfile.gettempdir()) if "conformance" in name]
    return dict(megabytes=pages / 256, descriptors=descriptors, processes=len(processes()), files=len(files))

def mishap(what):
    return lambda x: what() if x.isnan().any() else x * 2

@pytest.mark.parametrize("number", range(COUNT))
def test_one(number, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.getbasetemp()))
    crash, hang = mishap(lambda: ctypes.string_at(0)), mishap(lambda: time.sleep(100))
    wrong = {3: crash, 7: hang, 11: lambda x: x * 3}.get(number % PERIOD)
    given = (lambda x: x * 2, torch.randn(4, 8 + number % 5))
    if wrong is None:
        conformance.check(times if number % 2 else given[0], *given, **AS_GIVEN)
    else:
        with pytest.raises(conformance.Failure) as raised:
            conformance.check(wrong, *given, timeout=0.5, shrink=False, **AS_GIVEN)
        shutil.rmtree(raised.value.folder)
    with open(f"levels-{os.getpid()}.jsonl", "a") as file:
        print(json.dumps(level()), file=file)
"""


@pytest.mark.parametrize(
    ("count", "period", "jobs"),
    [
        (40, 13, 0),
        pytest.param(1000, 50, 0, marks=pytest.mark.slow),
        pytest.param(1000, 50, 2, marks=pytest.mark.slow),
    ],
)
def test_many_checks_with_crashes_and_hangs_leave_everything_level(tmp_path, count, period, jobs):
    (tmp_path / "test_many.py").write_text(f"{HEAD}COUNT, PERIOD = {count}, {period}\n{MANY}")
    done = run_in(tmp_path, *PYTEST, "-q", "-n", str(jobs))
    assert f"{count} passed" in done.stdout, done.stdout + done.stderr
    assert len(report_in(tmp_path)["run"]["operators"]) == count
    files = list(tmp_path.glob("levels-*"))
    assert len(files) == max(jobs, 1)
    for file in files:
        levels = [json.loads(line) for line in file.read_text().splitlines()]
        early, late = levels[: len(levels) // 2], levels[len(levels) // 2 :]
        growth = {key: max(own[key] for own in late) - max(own[key] for own in early) for key in levels[0]}
        print(growth, levels[-1])
        assert growth.pop("megabytes") < 20
        assert max(growth.values()) <= 0
