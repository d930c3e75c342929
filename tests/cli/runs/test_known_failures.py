"""A known failure excuses what it names and nothing else."""

import json

import pytest

from support.commands import statuses
from support.samples import gated_add_case


@pytest.fixture
def run_with(run, case_file, tmp_path):
    def invoke(*failures, more=()):
        known = tmp_path / "known.json"
        known.write_text(json.dumps({"format": 1, "failures": failures}, indent=1))
        cases = case_file(gated_add_case("even", 8), gated_add_case("odd", 7))
        return run(cases, "--known-failures", known, *more, variant="refuses_odd_widths")

    return invoke


@pytest.mark.parametrize(
    ("entry", "code", "expected"),
    [
        ({"case": "*/odd"}, 0, ["pass", "xfail"]),
        ({"case": "gated_add"}, 1, ["xpass", "xfail"]),
        ({"case": "gated_add", "except": ["*/even"]}, 0, ["pass", "xfail"]),
        ({"case": "gated_add", "sometimes": True}, 0, ["pass", "xfail"]),
        ({"case": "*/odd", "backend": "cuda"}, 1, ["pass", "fail"]),
        ({"case": "*/odd", "check": "values"}, 1, ["pass", "fail"]),
        ({"case": "*/odd", "check": []}, 1, ["pass", "fail"]),
        ({"case": "gated_add/od"}, 1, ["pass", "fail"]),
    ],
)
def test_statuses(run_with, entry, code, expected):
    result = run_with({**entry, "reason": "odd widths"})
    assert (result.code, statuses(result)) == (code, expected)


def test_stale_entry_is_reported_but_a_filtered_one_is_not(run_with):
    result = run_with(
        {"case": "*/odd", "reason": "r"}, {"case": "*/gone", "reason": "r"}, more=["--case", "*/even"]
    )
    (stale,) = result.report["run"]["stale_entries"]
    assert stale.startswith("*/gone (") and stale in result.out


@pytest.mark.parametrize(
    "entry", [{"case": "*"}, {"case": "*", "reason": "r", "backend": "gpu"}, {"cases": "*"}]
)
def test_bad_entry_names_its_line(run_with, entry):
    result = run_with(entry)
    assert result.code == 2
    assert "known.json:" in result.err


def test_misspelt_exception_is_stale(run_with):
    (stale,) = run_with({"case": "*/odd", "except": "*/evne", "reason": "r"}).report["run"]["stale_entries"]
    assert stale.startswith("*/evne (")
