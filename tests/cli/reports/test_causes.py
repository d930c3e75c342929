"""Failures told by cause, in every kind of report."""

import xml.etree.ElementTree as ET

import pytest

from support.commands import report_tool
from support.samples import NUMPY_GATED_ADD

WIDTHS = [1, 2, 3, 7, 8, 9, 16, 24, 31, 32, 33, 64, 100, 127, 128, 129, 130, 136, 200, 256, 257]
ROWS = [1, 2, 3, 8, 16, 17, 20, 33]


def grid(types=("float32", "float16", "bfloat16")):
    def tensor(columns):
        return {"dtype": "$T", "shape": ["$rows", columns], "fill": {"uniform": [-3, 3]}}

    inputs = {"X": tensor("$C"), "Y": tensor("$C"), "gate": tensor(1)}
    return {"name": "grid", "matrix": {"T": list(types), "C": WIDTHS, "rows": ROWS}, "inputs": inputs}


def told(result):
    return [(cause["check"], cause["when"], cause["count"]) for cause in result.report["causes"]]


def test_three_faults_over_500_cases_are_three_causes_worst_first(run, case_file, tmp_path):
    files = {kind: tmp_path / f"report.{kind}" for kind in ("html", "junit", "markdown")}
    flags = [word for kind, path in files.items() for word in (f"--{kind}", path)]
    result = run(case_file(grid()), *flags, variant="three_faults")
    assert len(result.report["cases"]) > 500 and result.code == 1
    assert told(result) == [
        ("canaries", "bfloat16, and C not a multiple of 8", 12 * len(ROWS)),
        ("schedule", "float32, and C above 128", 6 * len(ROWS)),
        ("values", "float16, and rows above 16", 3 * len(WIDTHS)),
    ]
    assert result.report["causes"][0]["example"] == "gated_add/grid/T=bfloat16,C=1,rows=1"
    assert len(result.out.splitlines()) <= 80 and result.out.index("a race") < result.out.index(
        "wrong values"
    )

    first_suite = ET.parse(files["junit"]).getroot()[0]
    for text in (
        first_suite.find("system-out").text,
        files["markdown"].read_text(),
        files["html"].read_text(),
    ):
        assert all(cause["when"] in text for cause in result.report["causes"])
    assert report_tool("markdown", tmp_path / "out/report.json").returncode == 0
    assert (tmp_path / "out/report.md").read_text() == files["markdown"].read_text()


def test_two_faults_of_one_check_are_told_apart(run, case_file, script):
    condition = "x.dtype == np.float16 and len(x) > 16 or x.shape[1] % 2 == 1 and x.dtype == np.float32"
    faults = f"if {condition}:\n    out += 1"
    result = run(case_file(grid(("float32", "float16"))), "--impl", script(NUMPY_GATED_ADD, faults))
    assert {when for _, when, _ in told(result)} == {"float16, and rows above 16", "float32, and C odd"}


def test_fault_that_depends_on_values_is_one_cause_that_owns_up_to_passing_cases(run, case_file, script):
    result = run(
        case_file(grid(["float32"])), "--impl", script(NUMPY_GATED_ADD, "out += x.view(np.uint32) % 251 == 0")
    )
    (cause,) = result.report["causes"]
    assert cause["passing_alike"] > 0 and "such cases pass" in result.out


@pytest.mark.parametrize(
    ("variant", "check", "advice"),
    [
        ("assumes_alignment", "alignment", "declare an alignment of 16"),
        ("lacks_bfloat16", "support", "--profile kernel"),
    ],
)
def test_cause_says_what_to_do_next(run, variant, check, advice):
    result = run("--case", "gated_add/narrow/*C=64", variant=variant)
    assert [(cause["check"], advice in cause["advice"]) for cause in result.report["causes"]] == [
        (check, True)
    ]


def test_wrong_values_that_meet_a_looser_grade_say_so(run):
    result = run(
        "--case", "sigmoid", "--precision", "strict", "--skip-tag", "rejection", variant="fast_intrinsics"
    )
    assert result.code == 1 and all(
        "the grade standard" in cause["advice"] for cause in result.report["causes"]
    )


def test_race_that_spares_the_repeat_is_still_a_race(run, case_file, script):
    counted = "calls = []" + NUMPY_GATED_ADD
    one = {**grid(["float32"]), "matrix": {"T": ["float32"], "C": [8], "rows": [2]}}
    result = run(
        case_file(one), "--impl", script(counted, "calls.append(0)\nout[0, 0] += len(calls) % 4 != 3")
    )
    assert [cause["check"] for cause in result.report["causes"]] == ["repeat"]
