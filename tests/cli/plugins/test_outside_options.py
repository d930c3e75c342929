"""What an outside operator declares reaches the harness across the reference ABI."""

import pytest

from support.building import build_reference

REFERENCE = """
#include <conformance/reference.hpp>
using namespace conformance;
struct Blur final : Operator {
  Blur() : Operator({.id = "blur", .inputs = {{.name = "X", .any_type = true}}, .outputs = {{"Y"}},
                     .attributes = {{"factor", 0.0}}}) {}
  TensorSpec output_spec(const Call& call, const std::string&) const override {
    return {DType::float32, call.input("X").shape};
  }
  void evaluate(const Call& call, Evaluation& evaluation) const override {
    Expectation blurred{"Y", evaluation.load(call.input("X"), 1), ZeroSign::free};
    blurred.bounds.radius = blurred.bounds.value.abs() * 1e-3;
    if (call.real("factor") > 0) blurred.common_factor = call.real("factor");
    evaluation.expect(blurred);
  }
  void check_rules(const Call&) const override {}
};
const bool registered = register_operator(std::make_unique<Blur>());
"""
IMPLEMENTATION = """
import numpy as np
DEVICE = "cpu"
def blur(inputs, outputs, attrs):
    x = np.asarray(inputs["X"]).astype(np.float32)
"""


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return build_reference(tmp_path_factory.mktemp("options"), REFERENCE)


@pytest.fixture
def blur(run, case_file, script, reference):
    def invoke(result, dtype="float32", **attributes):
        x = {"dtype": dtype, "shape": [256], "fill": {"uniform": [1, 100]}}
        cases = case_file({"name": "one", "inputs": {"X": x}, "attrs": attributes}, op="blur")
        return run(cases, "--reference", reference, "--impl", script(IMPLEMENTATION, f"return {result}"))

    return invoke


@pytest.mark.parametrize(("result", "failed"), [("x", set()), ("x + 1", {"values"})])
def test_an_input_of_any_type_takes_integers(blur, result, failed):
    done = blur(result, dtype="int32")
    assert (done.code, done.failed_names) == (len(failed), failed), done.out + done.err


@pytest.mark.parametrize(
    ("scale", "factor", "failed"), [(1.0005, 0, set()), (1.0005, 1e-6, {"accuracy"}), (1, 1e-6, set())]
)
def test_a_common_factor_finds_a_scale_that_the_intervals_allow(blur, scale, factor, failed):
    done = blur(f"x * np.float32({scale})", factor=factor)
    assert (done.code, done.failed_names) == (len(failed), failed), done.out + done.err
