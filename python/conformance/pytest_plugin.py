"""The pytest plugin: one report for all the checks of a session, in whichever process they ran."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from conformance.programs import program

# Workers of pytest-xdist inherit it.
_FOLDER_VARIABLE = "CONFORMANCE_SESSION_REPORTS"
_STATUSES = ("pass", "fail", "skip", "xfail", "xpass")


def record(report: dict[str, Any]) -> None:
    if folder := os.environ.get(_FOLDER_VARIABLE):
        test = re.sub(r" \(\w+\)$", "", os.environ.get("PYTEST_CURRENT_TEST", "collection"))
        Path(folder, f"{time.time_ns()}-{os.getpid()}.json").write_text(json.dumps([test, report]))


def _joined(reports: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """Each check becomes an operator that is named after its test."""
    cases, precisions, seen = [], {}, Counter[str]()
    for test, report in reports:
        seen[test] += 1
        label = test.replace("/", ".") + (f" #{seen[test]}" if seen[test] > 1 else "")
        for case in report["cases"]:
            op = label if case["op"] == "kernel" else f"{label} {case['op']}"
            precisions[op] = report["run"]["precision"]
            cases.append(case | {"op": op, "id": op + case["id"].removeprefix(case["op"])})
    runs = [report["run"] for _, report in reports]
    run = {key: runs[0][key] for key in ("seed", "precision", "versions", "started", "profile")}
    run |= {key: " and ".join(sorted({own[key] for own in runs})) for key in ("backend", "device")}
    run |= {
        "impl": "conformance.check",
        "hardware": min((own["hardware"] for own in runs), key=("emulated", "cpu", "gpu").index),
        "operators": list(precisions),
        "precisions": {op: grade for op, grade in precisions.items() if grade != run["precision"]},
        "seconds": sum(own["seconds"] for own in runs),
        "complete": all(own["complete"] for own in runs),
    }
    summary = {status: sum(case["status"] == status for case in cases) for status in _STATUSES}
    return {"format": 1, "run": run, "summary": summary, "cases": cases}


def pytest_addoption(parser: Any) -> None:
    parser.addoption(
        "--conformance-report",
        default="conformance-report",
        metavar="STEM",
        help="If a test calls conformance.check, write STEM.html and STEM.json (default: %(default)s)",
    )


def pytest_configure(config: Any) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Collector(config))


class _Collector:
    def __init__(self, config: Any) -> None:
        self._stem = Path(config.invocation_params.dir, config.getoption("--conformance-report"))
        self._folder = tempfile.TemporaryDirectory()
        self._outer = os.environ.get(_FOLDER_VARIABLE, "")
        self._message = ""
        os.environ[_FOLDER_VARIABLE] = self._folder.name

    def pytest_sessionfinish(self) -> None:
        reports = [json.loads(file.read_text()) for file in sorted(Path(self._folder.name).iterdir())]
        if not reports:
            return
        saved, page = Path(f"{self._stem}.json"), Path(f"{self._stem}.html")
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps(_joined(sorted(reports, key=lambda entry: entry[0]))))
        command = [program("conformance-report"), "html", saved, "--out", page]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        self._message = done.stderr.strip() or f"conformance report: {page}"

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._message:
            terminalreporter.write_line(self._message)

    def pytest_unconfigure(self) -> None:
        os.environ[_FOLDER_VARIABLE] = self._outer
        self._folder.cleanup()
