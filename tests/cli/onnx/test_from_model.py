"""--from-model makes cases of a model's own calls, and names the nodes that it leaves out."""

import json
import shlex
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.commands import attempt
from support.samples import NUMPY_GATED_ADD

HALF, INT32, INT64 = TensorProto.FLOAT16, TensorProto.INT32, TensorProto.INT64
TOKENS = ["batch_size", "sequence_length"]


def microsoft(kind, inputs, outputs, **attributes):
    return helper.make_node(kind, inputs.split(), outputs.split(), domain="com.microsoft", **attributes)


def plain(kind, inputs, outputs, **attributes):
    return helper.make_node(kind, inputs.split(), outputs.split(), **attributes)


def weights(**shapes):
    return [numpy_helper.from_array(np.ones(shape, np.float16), name) for name, shape in shapes.items()]


@pytest.fixture
def save(tmp_path):
    def write(nodes, inputs, initializers=(), opset=17):
        ends = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]
        graph = helper.make_graph(nodes, "model", ends, [], initializers)
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        path = tmp_path / "my model.onnx"
        onnx.save(
            helper.make_model(graph, opset_imports=opsets), path, save_as_external_data=True, location="data"
        )
        (tmp_path / "data").unlink(missing_ok=True)  # No weight is needed.
        return path

    return write


@pytest.fixture
def qwen_layer(save):
    cache = (HALF, ["batch_size", 2, "past_sequence_length", 32])
    nodes = [
        plain("SimplifiedLayerNormalization", "x gain", "normal", epsilon=1e-6, axis=-1, stash_type=1),
        plain("MatMul", "normal wq", "q"),
        plain("MatMul", "normal wk", "k"),
        microsoft("RotaryEmbedding", "q position_ids cos sin", "rotated"),
        microsoft(
            "GroupQueryAttention",
            "rotated k k past past lengths total",
            "mixed keys values",
            num_heads=4,
            kv_num_heads=2,
        ),
        microsoft("SkipSimplifiedLayerNormalization", "mixed x gain", "y", epsilon=1e-6),
        plain("Sigmoid", "y", "opening"),
        plain("Mul", "y opening", "silu"),
        plain("Mul", "silu y", "product"),
    ]
    inputs = {"x": (HALF, [*TOKENS, 128]), "position_ids": (INT64, TOKENS), "past": cache}
    inputs |= {"lengths": (INT32, ["batch_size"]), "total": (INT32, [])}
    return save(nodes, inputs, weights(gain=128, wq=(128, 128), wk=(128, 64), cos=(512, 16), sin=(512, 16)))


def saved_case(folder, name):
    return json.loads((folder / f"{name}.json").read_text())["cases"][0]


def test_a_qwen_style_layer_gives_its_calls_in_both_phases(run, qwen_layer, tmp_path):
    result = run("--from-model", qwen_layer, "--save-cases", tmp_path / "kept", "--fail-on-weak")
    ops = ("rms_norm", "rotary_embedding_ms", "group_query_attention", "add_rms_norm", "sigmoid", "mul")
    assert set(result.cases) == {f"{op}/{phase}_1" for op in ops for phase in ("prompt", "decode")}
    assert result.report["summary"]["pass"] == 12
    assert "12 distinct calls, from 7 of 9 nodes" in result.err and "MatMul (2)" in result.err
    decode = saved_case(tmp_path / "kept", "group_query_attention.decode_1")
    assert decode["attrs"] == {"num_heads": 4, "kv_num_heads": 2}
    assert decode["inputs"]["past_key"]["shape"] == [2, 2, 63, 32]
    assert decode["inputs"]["seqlens_k"]["fill"] == {"constant": 63}
    assert set(run(tmp_path / "kept").cases) == set(result.cases)


def test_open_sizes_can_be_given(run, qwen_layer, tmp_path):
    sizes = ("--dim", "past_sequence_length=200", "--dim", "batch_size=1")
    assert run("--from-model", qwen_layer, *sizes, "--save-cases", tmp_path / "kept").code == 0
    inputs = saved_case(tmp_path / "kept", "group_query_attention.prompt_1")["inputs"]
    assert (inputs["past_key"]["shape"][2], inputs["total_sequence_length"]["fill"]) == (
        200,
        {"constant": 233},
    )


@pytest.mark.parametrize("opset", [11, 17])
def test_shapes_that_the_graph_computes_are_followed(run, save, tmp_path, opset):
    integers = {"one": 1, "two": 2, "rest": [-1], "first": [0]}
    unsqueeze = (
        plain("Unsqueeze", "half first", "list")
        if opset > 12
        else plain("Unsqueeze", "half", "list", axes=[0])
    )
    nodes = [
        plain("Shape", "x", "shape"),
        plain("Gather", "shape one", "width"),
        plain("Div", "width two", "half"),
        unsqueeze,
        plain("Concat", "rest list", "wanted", axis=0),
        plain("Reshape", "x wanted", "folded"),
        plain("Softmax", "folded", "y", axis=1),
        plain("Softmax", "folded", "other", axis=0),
    ]
    constants = [numpy_helper.from_array(np.array(value), name) for name, value in integers.items()]
    model = save(nodes, {"x": (HALF, [3, 20])}, constants, opset)
    result = run("--from-model", model, "--save-cases", tmp_path / "kept")
    assert (
        list(result.cases) == ["softmax/prompt_1"] and "another axis than the last: Softmax (1)" in result.err
    )
    assert saved_case(tmp_path / "kept", "softmax.prompt_1")["inputs"]["X"]["shape"] == [6, 10]


def test_a_wrong_kernel_fails_with_a_command_that_repeats_it(run, save, script):
    inputs = {"x": (TensorProto.FLOAT, ["n", 8]), "gate": (TensorProto.FLOAT, ["n", 1])}
    model = save([microsoft("GatedAdd", "x x gate", "y")], inputs)
    result = run("--from-model", model, "--dim", "n=5", "--impl", script(NUMPY_GATED_ADD, "out *= 1.01"))
    assert result.failed_names == {"values"}
    command = shlex.split(result.report["cases"][0]["reproduce"])
    again = attempt(*command, env={"CONFORMANCE_PYTHON": sys.executable})
    assert again.returncode == 1


def test_calls_that_cannot_be_made_are_named_and_the_rest_run(run, save):
    nodes = [
        plain("Mystery", "x", "unknown"),
        plain("Sigmoid", "unknown", "a"),
        plain("LayerNormalization", "x short", "b"),
        plain("Softplus", "x", "c"),
    ]
    result = run("--from-model", save(nodes, {"x": (HALF, [2, 8])}, weights(short=1)))
    assert (result.code, list(result.cases)) == (0, ["softplus/prompt_1"])
    assert all(
        word in result.err for word in ("Mystery (1)", "worked out: Sigmoid (1)", "left out: layer_norm")
    )


def test_bad_input_is_named_and_loses_nothing(run, save, qwen_layer, tmp_path):
    (tmp_path / "text.onnx").write_text("no model")
    before = qwen_layer.read_bytes()
    for arguments, cause in (
        ([tmp_path / "absent.onnx"], "No such file"),
        ([tmp_path / "text.onnx"], "text.onnx: "),
        ([qwen_layer, "--dim", "batch=2"], "no open size batch, only: batch_size"),
        ([qwen_layer, "--dim", "batch_size"], "must be NAME=SIZE"),
        ([qwen_layer, "--save-cases", tmp_path], "is not empty"),
        ([qwen_layer, "--json", qwen_layer], "would overwrite"),
    ):
        result = run("--from-model", *arguments)
        assert result.code == 2 and cause in result.err, result.err
    assert qwen_layer.read_bytes() == before
    result = run("--from-model", save([plain("Relu", "x", "y")], {"x": (HALF, [2])}))
    assert result.code == 2 and "no node that can be tested" in result.err
