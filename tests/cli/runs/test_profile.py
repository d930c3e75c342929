"""--profile kernel, --let, and the features that an implementation declares."""

import json

import pytest

from support.commands import statuses
from support.samples import NUMPY_GATED_ADD, gated_add_case

KERNEL = ("--profile", "kernel")
NUMPY_RMS_NORM = """
import numpy as np
DEVICE = "cpu"
def rms_norm(inputs, outputs, attrs):
    x, scale = (np.asarray(inputs[name]).astype(np.float32) for name in ("X", "scale"))
    rows = x.reshape(-1, scale.size)
    rows = rows / np.sqrt((rows * rows).mean(1, keepdims=True) + np.float32(attrs["epsilon"])) * scale.ravel()
    np.asarray(outputs["Y"])[...] = rows.reshape(x.shape)
"""


def only_if(condition, text=NUMPY_GATED_ADD):
    refusal = f"    if not ({condition}): raise NotImplementedError('not mine')\n"
    return text.replace("attrs):\n", "attrs):\n" + refusal)


def mixed_case(**extra):
    inputs = {
        "X": {"dtype": "float16", "shape": [3, 8], "fill": {"normal": [0, 1]}},
        "scale": {"dtype": "float32", "shape": [8], "fill": {"uniform": [1, 2]}},
    }
    return {"name": "mixed", "inputs": inputs, **extra}


def test_calls_outside_the_domain_are_skips_counted_apart(run, script):
    arguments = (
        "--case",
        "gated_add",
        "--impl",
        script("DTYPES = ['float32']" + only_if("inputs['X'].shape[-1] % 8 == 0")),
    )
    result = run(*arguments, *KERNEL)
    outside = [case for case in result.report["cases"] if case.get("outside_domain")]
    assert result.code == 0 and {case["status"] for case in outside} == {"skip"}, result.out
    assert f"({len(outside)} outside its domain)" in result.out and "not mine" in result.out
    assert not any("rejection" in case.get("tags", []) for case in result.report["cases"])
    assert run(*arguments).code == 1


def test_pedantic_cases_are_left_out_unless_asked_for(run):
    listed = run("--list", "--case", "linear_attention/strong_decay", *KERNEL).out
    assert "decay=steady" in listed and "decay=total" not in listed
    assert "decay=total" in run("--list", "--tag", "pedantic", *KERNEL).out


def test_operator_of_which_nothing_ran_is_no_pass(run, script):
    both = only_if("False", NUMPY_RMS_NORM) + NUMPY_GATED_ADD
    result = run("--tag", "model", "--skip-tag", "huge", "--impl", script(both), *KERNEL)
    assert result.code == 2 and "rms_norm ran" in result.out and "pass" in statuses(result)


def test_stray_write_of_an_unsupported_call_still_fails(run, case_file, script):
    fault = "ctypes.memset(outputs['output'].address - 1, 1, 1)\nraise NotImplementedError"
    assert run(
        case_file(gated_add_case()), "--impl", script(NUMPY_GATED_ADD, fault), *KERNEL
    ).failed_names == {"canaries"}


@pytest.mark.parametrize("domain", ["inputs['X'].shape[-1] % 16 == 0", "inputs['X'].shape[-1] == 2048"])
def test_exploration_stays_inside_the_domain(run, script, domain):
    result = run("--explore", "40", "--impl", script(only_if(domain)), *KERNEL)
    assert result.code == 0 and statuses(result).count("pass") >= 36, result.out


def test_explored_failure_inside_the_domain_is_reproduced(run, script):
    impl = script(only_if("inputs['X'].shape[-1] % 16 == 0"), "out += 1")
    result = run("--explore", "6", "--impl", impl, *KERNEL)
    failed = next(case for case in reversed(result.report["cases"]) if case["status"] == "fail")
    (again,) = run("--explore", "6", "--case", failed["id"], "--impl", impl, *KERNEL).report["cases"]
    assert (again["status"], again["facts"]) == ("fail", failed["facts"])


def test_let_gives_the_value_cases_other_sizes(run):
    sizes = {"H": 32, "I": 48, "E": 20, "top_k": 3}
    lets = [word for name, size in sizes.items() for word in ("--let", f"{name}={size}")]
    result = run(
        "--case", "mtp_moe/*tie*", "--case", "mtp_moe/special_*", "--case", "mtp_moe/worked_example", *lets
    )
    assert result.code == 2 and "the values of --let do not suit" in result.out
    ran = [case for case in result.report["cases"] if case["status"] != "skip"]
    assert {case["status"] for case in ran} == {"pass"}
    assert {"all_tied", "tie_at_the_cut", "special_logit"} <= {case["id"].split("/")[1] for case in ran}
    assert all(sizes.items() <= case["facts"]["sizes"].items() for case in ran)


def test_let_is_part_of_the_command_that_reproduces(run):
    result = run("--case", "gated_add/narrow/T=float32*", "--let", "C=5", variant="writes_past_end")
    assert "--let C=5" in result.report["cases"][0]["reproduce"]


@pytest.mark.parametrize(("given", "says"), [("Hh=3", '"Hh"'), ("H", "NAME=VALUE"), ("H=[1", "JSON")])
def test_bad_let_is_an_error(run, given, says):
    result = run("--case", "mtp_moe/all_tied", "--let", given)
    assert result.code == 2 and says in result.err


def test_known_killer_is_not_paid_for_on_every_case_and_hides_no_other_fault(run, case_file, script):
    faults = """ctypes.string_at(inputs["Y"].address + y.nbytes, 1)
out += x.shape[1] == 40"""
    cases = case_file(*(gated_add_case(f"w{width}", width) for width in range(1, 41)))
    result = run(cases, "--impl", script(NUMPY_GATED_ADD, faults), "--jobs", "1", *KERNEL)
    causes = {cause["check"]: cause["count"] for cause in result.report["causes"]}
    assert causes["guard_pages"] <= 10 and causes["values"] == 1
    assert "pass" not in statuses(result) and "guard_pages was left out" in result.out


def test_bundled_mixed_precision_reaches_only_those_that_declare_it(run, script):
    arguments = ("--case", "rms_norm/float32_scale/T=float16*", "--impl")
    undeclared = run(*arguments, script(NUMPY_RMS_NORM))
    assert set(statuses(undeclared)) == {"skip"} and "feature mixed_precision" in undeclared.out
    assert run(*arguments, script("FEATURES = ['mixed_precision']" + NUMPY_RMS_NORM)).code == 0
    misspelt = run(*arguments, script("FEATURES = ['mixed_precison']" + NUMPY_RMS_NORM))
    assert misspelt.code == 2 and 'did you mean "mixed_precision"' in misspelt.err


@pytest.mark.parametrize(
    ("declares", "refuses", "expect", "code"),
    [
        (False, True, "accept", 0),
        (False, False, "accept", 0),
        (True, True, "accept", 1),
        (False, True, "reject", 0),
        (False, False, "reject", 1),
        (True, False, "reject", 0),
    ],
)
def test_mixed_precision_may_be_refused_without_the_feature(
    run, case_file, script, declares, refuses, expect, code
):
    text = only_if(not refuses, NUMPY_RMS_NORM) + ("FEATURES = ['mixed_precision']" if declares else "")
    result = run(case_file(mixed_case(expect=expect), op="rms_norm"), "--impl", script(text))
    assert result.code == code, result.out + result.err


@pytest.mark.parametrize("grade", ["strict", "tensor_core"])
def test_float32_state_that_went_through_bfloat16_is_named(run, grade):
    cases = ("--case", "linear_attention/float32_state/T=bfloat16", "--precision", grade)
    result = run(*cases, variant="float32_state_through_storage_type")
    assert set(statuses(result)) == {"fail"} and "rounded through bfloat16" in result.out
    assert run(*cases, variant="plain").code == 0


def test_released_implementation_sees_no_strides_or_mixed_types(run, script, tmp_path):
    log = tmp_path / "calls"
    seen = "[[t.dtype, np.asarray(t).flags.c_contiguous] for t in inputs.values()]"
    note = f"print({seen}, file=open({str(log)!r}, 'a'))"
    run("--case", "rms_norm", "--skip-tag", "rejection", "--impl", script(NUMPY_RMS_NORM, note))
    calls = [json.loads(line.replace("'", '"').lower()) for line in log.read_text().splitlines()]
    assert len(calls) > 100 and all(x == scale and x[1] for x, scale in calls)
