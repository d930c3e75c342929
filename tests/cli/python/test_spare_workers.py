"""A Python worker that crashes is replaced by one that was started before."""

import os

import pytest

from support.commands import statuses
from support.samples import NUMPY_GATED_ADD, gated_add_case

LOADING = """
import pathlib
LOG = pathlib.Path(__file__).with_name("log")
def note(what):
    with LOG.open("a") as log:
        print(os.getpid(), what, file=log)
note("loaded")
"""
CRASHING = """
if x.shape[1] == 3:
    for _ in range(3000):
        if LOG.read_text().count("loaded") > 1:
            break
        time.sleep(0.01)
    note("crashed")
    os.abort()
note("ran")
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="a spare needs an idle core")
def test_the_next_case_runs_in_a_worker_that_was_loaded_before_the_crash(run, script, case_file, tmp_path):
    impl = script(NUMPY_GATED_ADD.replace("DEVICE", LOADING + "DEVICE"), CRASHING)
    result = run(
        case_file(gated_add_case("crashes", 3), gated_add_case("next")), "--impl", impl, "--jobs", "1"
    )
    assert statuses(result) == ["fail", "pass"]
    events = [tuple(line.split()) for line in (tmp_path / "log").read_text().splitlines()]
    before_the_crash = events[: [what for _, what in events].index("crashed")]
    assert (next(process for process, what in events if what == "ran"), "loaded") in before_the_crash
