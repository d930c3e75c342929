"""The pytest plugin: one report for all the checks of a session, in whichever process they ran."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from conformance.check import journal, progress
from conformance.errors import CheckError
from conformance.programs import program
from conformance.worker import library

_MOST_DOMAINS_SHOWN = 20
_STATUSES = ("pass", "fail", "skip", "xfail", "xpass")


def _joined(reports: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """Each check becomes an operator that is named after its test."""
    cases, precisions, domains, seen = [], {}, {}, Counter[str]()
    for test, report in reports:
        seen[test] += 1
        label = test.replace("/", ".") + (f" #{seen[test]}" if seen[test] > 1 else "")
        if "domains" in report["run"]:
            domains[label] = report["run"]["domains"]["kernel"]
        for case in report["cases"]:
            op = label if case["op"] == "kernel" else f"{label} {case['op']}"
            precisions[op] = report["run"]["precision"]
            cases.append(case | {"op": op, "id": op + case["id"].removeprefix(case["op"])})
    runs = [report["run"] for _, report in reports]
    # A check that could not be done may never have had a backend.
    started = [own for own in runs if "hardware" in own] or runs
    run = {key: started[0][key] for key in ("seed", "precision", "versions", "started", "profile")}
    run |= {key: " and ".join(sorted({own[key] for own in started})) for key in ("backend", "device")}
    run |= {
        "impl": "conformance.check",
        "hardware": min(
            (own.get("hardware", "cpu") for own in started), key=("emulated", "cpu", "gpu").index
        ),
        "operators": list(precisions),
        "precisions": {op: grade for op, grade in precisions.items() if grade != run["precision"]},
        "seconds": sum(own["seconds"] for own in runs),
        "complete": all(own["complete"] for own in runs),
        "domains": domains,
    }
    summary = {status: sum(case["status"] == status for case in cases) for status in _STATUSES}
    return {"format": 1, "run": run, "summary": summary, "cases": cases}


def _coverage(report: dict[str, Any], lines: list[dict[str, Any]], is_verbose: bool) -> Iterator[str]:
    domains = list(report["run"]["domains"].items())
    shown = domains if is_verbose else domains[:_MOST_DOMAINS_SHOWN]
    yield from (f"{test} passed with: {domain}" for test, domain in shown)
    if len(domains) > len(shown):
        yield f"and {len(domains) - len(shown)} more, which -v and the report show"
    for own in [own for own in lines if own["unreached"]]:
        file = os.path.relpath(own["file"]) if Path(own["file"]).is_relative_to(Path.cwd()) else own["file"]
        yield f"no case reached {file}:{own['ranges']}"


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
        # It has no name, so nothing is left of it however the run ends.
        self._journal = tempfile.TemporaryFile()  # noqa: SIM115
        self._outer = {
            name: os.environ.get(name, "") for name in (journal.PATH_VARIABLE, journal.STEM_VARIABLE)
        }
        self._message = ""
        self._is_verbose = config.getoption("verbose") > 0
        self._coverage: list[str] = []
        os.environ[journal.PATH_VARIABLE] = f"/proc/{os.getpid()}/fd/{self._journal.fileno()}"
        os.environ[journal.STEM_VARIABLE] = str(self._stem)
        # While plugins are configured, pytest does not capture it.
        progress.terminal = os.dup(2)

    def pytest_sessionfinish(self) -> None:
        if not (reports := journal.read(self._journal)):
            return
        saved, page = Path(f"{self._stem}.json"), Path(f"{self._stem}.html")
        try:
            saved.parent.mkdir(parents=True, exist_ok=True)
            report = _joined(sorted(reports, key=lambda entry: entry[0]))
            lines = [own for _, part in reports for own in part["run"].get("lines", [])]
            lines = lines and library.ask("joined_lines", lines=lines)
            report["run"]["lines"] = [
                {key: own[key] for key in ("file", "reached", "unreached")} for own in lines
            ]
            self._coverage = list(_coverage(report, lines, self._is_verbose))
            saved.write_text(json.dumps(report))
            command = [program("conformance-report"), "html", saved, "--out", page]
        except (OSError, CheckError) as error:
            self._message = f"conformance: cannot write {page}: {error}"
            return
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        self._message = done.stderr.strip() or f"conformance report: {page}"

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._coverage:
            terminalreporter.section("conformance")
        for line in self._coverage:
            terminalreporter.write_line(line)
        if self._message:
            terminalreporter.write_line(self._message)

    def pytest_unconfigure(self) -> None:
        os.environ.update(self._outer)
        self._journal.close()
        if progress.terminal != 2:
            os.close(progress.terminal)
            progress.terminal = 2
