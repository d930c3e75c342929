"""Strides that a case states, and those that the promise brings."""

import pytest

from support.commands import statuses
from support.samples import NUMPY_GATED_ADD, gated_add_case

pytestmark = pytest.mark.each_backend

STRIDED = "PROMISES = ['strided']" + NUMPY_GATED_ADD
NARROW = ("--case", "gated_add/narrow/*C=64")


def strided_case(**strides):
    case = gated_add_case(outputs={"output": {}})
    for name, own in strides.items():
        (case["outputs"] if name == "output" else case["inputs"])[name]["strides"] = own
    return case


def test_ignored_stride_is_named_with_its_tensor(run):
    result = run(*NARROW, variant="ignores_a_stride")
    assert result.failed_names == {"strides"}
    assert all("with Y (strides" in check["message"] for check in result.failed_checks)
    assert result.report["causes"][0]["what"] == "an ignored stride"


def test_write_into_a_gap_is_placed(run):
    result = run(*NARROW, variant="clears_whole_pitch")
    assert result.failed_names == {"canaries"} and "a write in a gap of output" in result.out


def test_layout_that_is_unsupported_is_not_shown_as_passed(run):
    result = run(*NARROW, variant="takes_pitches")
    checks = {check["name"]: check for check in result.report["cases"][0]["checks"]}
    assert result.code == 0 and checks["strides"]["status"] == "pass"
    assert (
        checks["other_strides"]["status"] == "skip"
        and "X with all axes reversed" in checks["other_strides"]["message"]
    )


@pytest.mark.parametrize(
    ("fault", "failed"),
    [
        ("", set()),
        ("out += np.lib.stride_tricks.as_strided(x, strides=y.strides) * 0", {"strides"}),
        ("if not x.flags.c_contiguous: x[-1, -1] = 0", {"inputs_unchanged"}),
        (
            "if not x.flags.c_contiguous: raise ValueError('dense only')",
            {"strides", "refusal_writes_nothing"},
        ),
    ],
)
def test_python_gets_every_layout_with_poison_in_the_gaps(run, case_file, script, fault, failed):
    assert run(case_file(gated_add_case()), "--impl", script(STRIDED, fault)).failed_names == failed


def test_stated_strides_hold_in_every_run(run, case_file, script):
    cases = case_file(strided_case(X=[1, 5], output=[11, 1]))
    assert run(cases).code == 0
    seen = "assert (inputs['X'].strides, outputs['output'].strides) == ((1, 5), (11, 1))"
    first = run(cases, "--impl", script(STRIDED, seen)).report["cases"][0]["checks"]
    assert {check["name"]: check["status"] for check in first}["guard_pages"] == "pass"
    unpromised = run(cases, "--impl", script(NUMPY_GATED_ADD))
    assert statuses(unpromised) == ["skip"] and "promise strided" in unpromised.out


def test_output_in_a_strided_input_lies_as_that_does(run, case_file):
    case = strided_case(X=[9, 1])
    case["outputs"]["output"] = {"alias": "X"}
    assert run(case_file(case)).code == 0


def test_shrunk_case_keeps_the_strides_that_it_needs(run, case_file, script, tmp_path):
    impl = ("--impl", script(STRIDED, "out += inputs['X'].strides[0] == 77"))
    run(case_file(strided_case(X=[77, 1])), *impl, "--shrink", "--shrink-dir", tmp_path / "small")
    assert run(tmp_path / "small", *impl).code == 1


@pytest.mark.parametrize(
    ("strides", "says"),
    [([8], "each axis needs one"), ([4, 1], "overlap"), ([0, 1], "from 1 to"), ([2**40, 1], "2^40")],
)
def test_impossible_strides_are_an_error_with_their_place(run, case_file, strides, says):
    result = run(case_file(strided_case(X=strides)))
    assert result.code == 2 and says in result.err and "cases.json:" in result.err
