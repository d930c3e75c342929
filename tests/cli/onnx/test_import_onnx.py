"""ONNX node tests become cases."""

import importlib
import re
import shutil
import sys

import numpy as np
import pytest

from support.commands import attempt, shell
from support.paths import ROOT

onnx = pytest.importorskip("onnx", reason="the importer needs the onnx package")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node_tests")
    program = (
        "import sys, pathlib, conformance.onnx.node_tests as t; t.write_node_tests(pathlib.Path(sys.argv[1]))"
    )
    shell(sys.executable, "-B", "-c", program, folder, cwd=ROOT / "python")
    return folder


def import_onnx(*folders, out):
    command = [sys.executable, "-B", "-m", "conformance.import_onnx", *folders, "--out", out]
    return attempt(*command, cwd=ROOT / "python")


def write_test(folder, op_type, inputs, outputs, **attributes):
    helper = onnx.helper

    def values(arrays):
        return [helper.make_empty_tensor_value_info(name) for name in arrays]

    node = helper.make_node(op_type, list(inputs), list(outputs), **attributes)
    (folder / "test_data_set_0").mkdir(parents=True)
    onnx.save(
        helper.make_model(helper.make_graph([node], "g", values(inputs), values(outputs))),
        folder / "model.onnx",
    )
    for kind, arrays in (("input", inputs), ("output", outputs)):
        for i, array in enumerate(arrays.values()):
            onnx.save_tensor(
                onnx.numpy_helper.from_array(array), folder / "test_data_set_0" / f"{kind}_{i}.pb"
            )


def test_onnxs_own_tests_import_and_pass(run, tmp_path, samples):
    done = import_onnx("--onnx-tests", out=tmp_path / "cases")
    of_two_types = set(re.findall(r"(test_\w+): it mixes", done.stdout))
    result = run(tmp_path / "cases", "--precision", "strict", "--fail-on-weak")
    assert result.code == 0, result.out + result.err
    for op in ("linear_attention", "causal_conv_with_state", "rotary_embedding", "rms_normalization"):
        offered = {path.name for path in samples.glob(f"test_{op}*")} - of_two_types
        assert offered and offered <= {name.split("/")[1] for name in result.cases}
    assert all(any(check["name"] == "expected" for check in case["checks"]) for case in result.cases.values())


@pytest.mark.parametrize(
    "sample", ["linear_attention_gated_delta", "causal_conv_with_state_fp16", "rotary_embedding"]
)
def test_one_corrupted_element_fails(run, tmp_path, samples, sample):
    folder = shutil.copytree(samples / f"test_{sample}", tmp_path / "sample", copy_function=shutil.copyfile)
    file = folder / "test_data_set_0" / "output_0.pb"
    output = onnx.numpy_helper.to_array(onnx.load_tensor(file)).copy()
    worst = np.abs(output).argmax()
    output.flat[worst] *= 1.0005 if output.dtype == np.float32 else 1.01
    onnx.save_tensor(onnx.numpy_helper.from_array(output), file)
    import_onnx(folder, out=tmp_path / "cases")
    (check,) = run(tmp_path / "cases").failed_checks
    assert (check["name"], check["errors"]["failed"]) == ("expected", 1)
    assert check["errors"]["worst"]["index"] == list(np.unravel_index(worst, output.shape))


def test_value_heads_and_dilation_import(run, tmp_path):
    def draw(*shape):
        return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)

    recurrent = {"query": draw(1, 3, 8), "key": draw(1, 3, 8) / 2, "value": draw(1, 3, 30)}
    heads = {"update_rule": "linear", "q_num_heads": 2, "kv_num_heads": 2, "v_num_heads": 6}
    convolved = {"input": draw(1, 2, 9), "weight": draw(2, 1, 3)}
    for op, inputs, attributes in (
        ("LinearAttention", recurrent, heads),
        ("CausalConvWithState", convolved, {"dilation": 2}),
    ):
        node = onnx.helper.make_node(op, list(inputs), ["output", "state"], **attributes)
        output, state = importlib.import_module("onnx.reference").ReferenceEvaluator(node).run(None, inputs)
        write_test(tmp_path / "tests" / op, op, inputs, {"output": output, "state": state}, **attributes)
    import_onnx(tmp_path / "tests", out=tmp_path / "cases")
    assert run(tmp_path / "cases").report["summary"]["pass"] == 2


def test_own_models_import_or_say_why_not(run, tmp_path):
    x = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    two = np.full((1, 1), 2, np.float32)
    gate = x[:, :1].copy()
    tests = tmp_path / "my $tests"
    normalised = 2 * x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(1e-5))
    write_test(tests / "$broadcast", "RMSNormalization", {"x": x, "s": two}, {"y": normalised})
    write_test(
        tests / "add", "GatedAdd", {"x": x, "y": -x, "g": gate}, {"o": x - x * gate}, domain="com.microsoft"
    )
    write_test(tests / "relu", "Relu", {"x": x}, {"y": x})
    write_test(tests / "double", "Sigmoid", {"x": x.astype(np.float64)}, {"y": x.astype(np.float64)})
    write_test(tests / "stash", "RMSNormalization", {"x": x, "s": two}, {"y": x}, stash_type=10)
    write_test(tests / "cut", "Sigmoid", {"x": x}, {"y": x})
    (tests / "cut" / "model.onnx").write_bytes(b"\x3a\xff\xff")

    done = import_onnx(tests, tmp_path / "absent", out=tmp_path / "cases")
    assert done.returncode == 0, done.stderr
    for reason in (
        "relu: no operator matches",
        "double: sigmoid works on",
        "stash_type = 10",
        "cut: ",
        "not exist",
    ):
        assert reason in done.stdout
    assert run(tmp_path / "cases").report["summary"]["pass"] == 2
    assert import_onnx(tests / "relu", out=tmp_path / "none").returncode == 2
