"""The pytest plugin of conformance-emulate: a finding fails its test, and each configuration gets a run."""

from __future__ import annotations

import importlib.util
import os
import random
import sys
from collections.abc import Generator
from typing import Any

import pytest
from _pytest.runner import CallInfo, runtestprotocol

from conformance.virtual_gpu import emulation_log, interpreter
from conformance.virtual_gpu.emulation_log import FAULT, FINDING, LEFT_OUT
from conformance.worker.autotuning import Tuning

_READ_UP_TO = pytest.StashKey[int]()


def pytest_sessionstart() -> None:
    interpreter.library()
    # Or else a test that is the first to import it would get one configuration.
    if importlib.util.find_spec("triton") is not None:
        importlib.import_module("triton")


def _news_of(item: pytest.Item) -> list[str]:
    start, item.stash[_READ_UP_TO] = item.stash[_READ_UP_TO], emulation_log.size()
    records = [own for own in emulation_log.records_from(start) if own.test == item.nodeid]
    findings = {own.name: own.message for own in reversed(records) if own.kind in (FINDING, FAULT)}
    lines = [f"{findings[name]} ({name})" for name in emulation_log.unwaived(list(reversed(findings)))]
    return lines + list(
        dict.fromkeys(f"not judged: {own.message}" for own in records if own.kind == LEFT_OUT)
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)  # type: ignore[untyped-decorator]
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    """Also if the test has caught the error, expects to fail, or skips."""
    report = yield
    if _READ_UP_TO in item.stash and (news := "\n".join(f"conformance: {own}" for own in _news_of(item))):
        if report.failed:
            report.sections.append(("conformance", news))
        else:
            report.outcome, report.longrepr = "failed", news
            vars(report).pop("wasxfail", None)
    return report


def _run(item: pytest.Item, tuning: Tuning) -> list[Any]:
    with tuning.in_charge():
        reports: list[Any] = runtestprotocol(item, log=False, nextitem=item.parent)
    interpreter.library().cudaGetLastError()
    return reports


def _runs_of(item: pytest.Item) -> tuple[list[Any], bool]:
    """The reports of the first run, or of the one that fails, and whether anything was tuned."""
    torch = sys.modules.get("torch") if getattr(sys.modules.get("torch.version"), "cuda", None) else None
    dice = random.getstate(), torch and torch.get_rng_state(), torch and torch.cuda.get_rng_state()
    # In the first, Triton tunes as on a GPU.
    first = Tuning("")
    reports, offered, number = _run(item, first), first.offered, 0
    while not emulation_log.IS_FAST and all(own.passed for own in reports):
        if (number := number + 1) > max(offered.values(), default=0):
            break
        # A fixture of any scope may hold what the last configuration has written.
        item.session._setupstate.teardown_exact(None)
        random.setstate(dice[0])
        if torch:
            torch.set_rng_state(dice[1])
            torch.cuda.set_rng_state(dice[2])
        later = _run(item, tuning := Tuning(str(number)))
        offered |= tuning.offered
        for report in [own for own in later if own.failed]:
            report.sections.append(("autotuned as", "\n".join(tuning.used)))
            reports = later
    return reports, bool(offered)


@pytest.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool:
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    item.stash[_READ_UP_TO] = emulation_log.size()
    os.environ[emulation_log.TEST_VARIABLE] = item.nodeid
    try:
        reports, was_tuned = _runs_of(item)
        # The next test is then to see its fixtures made with each configuration too.
        nextitem = None if was_tuned else nextitem
        ending = CallInfo.from_call(lambda: item.session._setupstate.teardown_exact(nextitem), "teardown")
        if (last := item.ihook.pytest_runtest_makereport(item=item, call=ending)).failed:
            reports[-1] = last
    finally:
        del os.environ[emulation_log.TEST_VARIABLE]
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    outcomes = {own.outcome for own in reports}
    outcome = next(own for own in ("failed", "skipped", "passed") if own in outcomes)
    emulation_log.add(emulation_log.TEST_END, item.nodeid, outcome)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True
