"""bool, int16 and the two float8 types, from case files and tensor files to a Python implementation."""

import json
import struct

import ml_dtypes
import numpy as np
import pytest

from support.building import build_reference

REFERENCE = """
#include <conformance/reference.hpp>
using namespace conformance;
struct Requantise final : Operator {
  Requantise() : Operator({.id = "requantise", .inputs = {{"X", DType::float8_e5m2}, {"keep", DType::boolean},
                           {"steps", DType::int16}}, .outputs = {{"Y"}, {"kept"}}}) {}
  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    return {output == "Y" ? DType::float8_e4m3 : DType::boolean, call.input("X").shape};
  }
  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const auto load = [&](const char* name) { return evaluation.load(call.input(name), 1); };
    evaluation.expect("Y", load("X") * load("keep") * load("steps"), ZeroSign::free);
    evaluation.expect_exactly("kept", call.input("keep"));
  }
  void check_rules(const Call&) const override {}
};
const bool registered = register_operator(std::make_unique<Requantise>());
"""
IMPLEMENTATION = """
import ml_dtypes, numpy as np
DEVICE = "cpu"
PROMISES = ["strided"]
def requantise(inputs, outputs, attrs):
    assert [inputs[name].dtype for name in ("X", "keep", "steps")] == ["float8_e5m2", "bool", "int16"]
    x, keep, steps = (np.asarray(inputs[name]) for name in ("X", "keep", "steps"))
    y = x.astype(np.float32) * keep * steps
"""
SATURATED = "return y.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn), keep"


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return build_reference(tmp_path_factory.mktemp("types"), REFERENCE)


def every_pattern(**changed):
    inputs = {
        "X": {"dtype": "e5m2", "shape": [8, 256], "fill": {"bit_patterns": True}},
        "keep": {"dtype": "bool", "shape": [8, 256], "fill": {"choice": [True, True, 1, False]}},
        "steps": {"dtype": "int16", "shape": [8, 256], "fill": {"choice": [1, -3, 7, "max", "min"]}},
    }
    return {"name": "all", "inputs": inputs | changed}


@pytest.mark.parametrize(
    ("ending", "wrong"),
    [
        (SATURATED, set()),
        ("return y.astype(ml_dtypes.float8_e4m3fn), keep", {"Y"}),
        ("y *= 1.07\n" + SATURATED, {"Y"}),
        ("keep = ~keep\n" + SATURATED, {"kept"}),
    ],
)
def test_new_types_are_judged(run, case_file, script, reference, ending, wrong):
    result = run(
        case_file(every_pattern(), op="requantise"),
        "--reference",
        reference,
        "--impl",
        script(IMPLEMENTATION, ending),
    )
    assert {check["tensor"] for check in result.failed_checks} == wrong and result.code == len(wrong), (
        result.out + result.err
    )


@pytest.mark.parametrize("suffix", ["npy", "safetensors"])
def test_files_of_the_new_types_open(run, case_file, script, reference, tmp_path, suffix):
    arrays = {
        "X": (np.array([1.5, -0.25, 96], ml_dtypes.float8_e5m2), "F8_E5M2"),
        "keep": (np.array([True, False, True]), "BOOL"),
        "steps": (np.array([3, 1, -300], np.int16), "I16"),
        "Y": (np.array([4.5, 0, -448], ml_dtypes.float8_e4m3fn), "F8_E4M3"),
    }
    for name, (array, code) in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
        header = json.dumps({name: {"dtype": code, "shape": [3], "data_offsets": [0, array.nbytes]}}).encode()
        (tmp_path / f"{name}.safetensors").write_bytes(
            struct.pack("<Q", len(header)) + header + array.tobytes()
        )
    files = {name: {"file": f"{name}.{suffix}"} for name in arrays}
    case = {"name": "files", "expected": {"Y": files.pop("Y")}, "inputs": files}
    result = run(
        case_file(case, op="requantise"),
        "--reference",
        reference,
        "--impl",
        script(IMPLEMENTATION, SATURATED),
    )
    assert result.code == 0, result.out + result.err


@pytest.mark.parametrize(
    ("name", "dtype", "fill", "says"),
    [
        ("keep", "bool", {"constant": 2}, "2 does not fit bool"),
        ("keep", "bool", {"ramp": [0, 1]}, "cannot fill a bool"),
        ("steps", "int16", {"constant": 40000}, "does not fit int16"),
        ("X", "float8_e4m3fn", {"constant": "inf"}, "has no infinity"),
    ],
)
def test_value_that_a_type_lacks_is_an_error(run, case_file, reference, name, dtype, fill, says):
    case = every_pattern(**{name: {"dtype": dtype, "shape": [8, 256], "fill": fill}})
    result = run(case_file(case, op="requantise"), "--reference", reference)
    assert result.code == 2 and says in result.err
