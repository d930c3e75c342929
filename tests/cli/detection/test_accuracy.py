"""The second verdict on values, the grade tensor_core, and what the reports say about blind bounds."""

import pytest

from support.commands import statuses
from support.samples import NUMPY_GATED_ADD, gated_add_case

pytestmark = pytest.mark.each_backend

RULE = "linear_attention/long_sums"
ATTENTION = "group_query_attention/long_sums"


def checks_named(case, name):
    return {check["tensor"]: check for check in case["checks"] if check["name"] == name}


@pytest.mark.parametrize(
    ("cases", "variant", "tensor"),
    [
        (RULE, "output_2_percent_large", "output"),
        (RULE, "state_2_percent_large", "present_state"),
        (RULE, "beta_10_percent_small", "output"),
        (RULE, "state_zeroed", "present_state"),
        (RULE, "state_transposed", "present_state"),
        (ATTENTION, "output_2_percent_large", "output"),
        (ATTENTION, "cache_in_fp8", "output"),
        (ATTENTION, "one_tile_dropped", "output"),
    ],
)
@pytest.mark.sampled(4)
def test_spoiled_kernel_fails_every_long_case_at_the_loosest_grade(run, cases, variant, tensor):
    result = run("--case", cases, "--precision", "tensor_core", variant=variant)
    assert set(statuses(result)) == {"fail"}, result.out
    for case in result.report["cases"]:
        assert tensor in {check["tensor"] for check in case["checks"] if check["status"] == "fail"}


@pytest.mark.parametrize(("cases", "variant"), [(RULE, "chunked"), (ATTENTION, "tensor_core_operands")])
@pytest.mark.sampled(2)
def test_tf32_meets_tensor_core_and_no_tighter_grade(run, cases, variant):
    chosen = ("--case", f"{cases}/T=float32")
    result = run(*chosen, "--precision", "tensor_core", "--fail-on-weak", variant=variant)
    assert result.code == 0, result.out
    assert {case["precision"] for case in result.report["cases"]} == {"tensor_core"}
    assert set(statuses(run(*chosen, "--precision", "storage", variant=variant))) == {"fail"}


def test_blind_bound_is_named_with_what_decided_instead(run):
    result = run("--case", f"{ATTENTION}/T=float32", "--precision", "strict")
    (case,) = result.report["cases"]
    bounds = checks_named(case, "values")
    assert "could not have noticed an error of 1%" in bounds["output"]["message"]
    assert bounds["output"]["errors"]["bound_width"] > 0.01
    assert "could not" not in bounds["present_key"]["message"]
    assert checks_named(case, "accuracy")["output"]["accuracy"]["yardstick"] < 1e-3
    assert "accuracy" in result.out and "100.0%" not in result.out


def test_output_without_a_bound_is_not_shown_as_within_it(run):
    for case in run("--case", RULE, "--precision", "tensor_core").report["cases"]:
        assert {check["status"] for check in checks_named(case, "values").values()} == {"skip"}
        assert {check["status"] for check in checks_named(case, "accuracy").values()} == {"pass"}


def test_grade_is_set_for_each_operator(run):
    cases = ("--case", f"{RULE}/T=float32", "--case", "gated_add/narrow/T=float32,C=64")
    result = run(
        *cases, "--precision", "strict", "--precision", "linear_attention=tensor_core", variant="chunked"
    )
    assert result.code == 0, result.out
    assert result.report["run"]["precisions"] == {"linear_attention": "tensor_core"}
    failed = run(*cases, "--precision", "gated_add=tensor_core", variant="chunked")
    assert {case["op"] for case in failed.report["cases"] if case["status"] == "fail"} == {"linear_attention"}
    assert "--precision gated_add=tensor_core" in failed.out


@pytest.mark.parametrize(("given", "says"), [("gated_ad=strict", "gated_add"), ("tensorcore", "tensor_core")])
def test_misspelt_grade_or_operator_is_an_error(run, given, says):
    result = run("--case", "add/empty", "--precision", given)
    assert result.code == 2 and says in result.err


@pytest.mark.emulator_only
def test_command_line_goes_before_the_declared_grade(run, case_file, script):
    case = gated_add_case()
    for name in "XY":
        case["inputs"][name]["patches"] = [{"at": 0, "value": -0.0}]
    case["inputs"]["gate"]["fill"] = {"constant": 1}
    arguments = (case_file(case), "--impl", script("GRADE = 'strict'" + NUMPY_GATED_ADD, "out += 0.0"))
    assert run(*arguments).failed_names == {"values"}
    assert run(*arguments, "--precision", "standard").code == 0
    misspelt = run(case_file(case), "--impl", script("GRADE = 'exact'" + NUMPY_GATED_ADD))
    assert misspelt.code == 2 and 'unknown grade: "exact"' in misspelt.err


def test_window_without_new_tokens_may_hold_zeros_or_the_incoming_state(run):
    for variant in ("plain", "incoming_state_kept"):
        assert run("--case", "linear_attention/no_tokens_in_a_window", variant=variant).code == 0


@pytest.mark.emulator_only
def test_no_grade_is_advised_that_would_only_leave_a_nan_unjudged(run, script, case_file):
    def tensor(*shape):
        return {"dtype": "float16", "shape": shape, "fill": {"uniform": [300, 400]}}

    source = """import numpy as np
DEVICE = "cpu"
def rms_norm(inputs, outputs, attrs):
    np.asarray(next(iter(outputs.values())))[...] = np.nan
"""
    cases = case_file({"name": "n", "inputs": {"X": tensor(2, 8), "scale": tensor(8)}}, op="rms_norm")
    # At the grade storage, X * scale may overflow, and so has no bound.
    result = run(cases, "--impl", script(source))
    assert result.code == 1 and "no grade allows this" in result.out, result.out
