"""The tensors that a Python implementation allocates itself, and those that it returns."""

import pytest

from support.commands import python_with
from support.samples import NUMPY_GATED_ADD, gated_add_case

pytestmark = pytest.mark.each_backend

TORCH = """
import torch
kept = {}
def beyond(tensor, index):
    '''One element at any distance from the tensor's first, as a kernel's pointer could reach it.'''
    from conformance.worker.tensor import Tensor
    return torch.from_dlpack(Tensor(tensor.data_ptr() + 4 * index, "float32", (1,), DEVICE).capsule())
def gated_add(inputs, outputs, attrs):
    x, y, gate = (torch.from_dlpack(inputs[name]) for name in ("X", "Y", "gate"))
    own = torch.empty_like(x)
"""
CUPY = """
import cupy
DEVICE = "cuda"
def gated_add(inputs, outputs, attrs):
    x, y, gate = (cupy.from_dlpack(inputs[name]) for name in ("X", "Y", "gate"))
    own = x + y * gate
"""
RETURNS = NUMPY_GATED_ADD.split("    out = ")[0]
SUM = "\nreturn own.copy_(x + y * gate)"


@pytest.mark.parametrize(
    ("body", "failed"),
    [
        (SUM, set()),
        ("beyond(own, 32).fill_(1)" + SUM, {"canaries"}),
        ("beyond(x.clone(), -1).fill_(1)" + SUM, {"canaries"}),
        ("beyond(own, 64).clone()" + SUM, {"guard_pages"}),
        ("own[1:] = (x + y * gate)[1:]\nreturn own", {"values", "outputs_written"}),
        ("return (x + y * gate) + own * 0", {"values", "outputs_written"}),
        ("own = kept.setdefault(x.shape, torch.zeros_like(x))" + SUM, set()),
        ("torch.empty(3, device=DEVICE).resize_(5000).fill_(1)" + SUM, set()),
        ("if kept: beyond(kept[0], 32).fill_(1)\nkept.setdefault(0, x.new_zeros(32))" + SUM, {"canaries"}),
    ],
)
@pytest.mark.sampled(3)
def test_pytorch_tensor_is_guarded_and_poisoned(run, backend, case_file, script, body, failed):
    source = f"DEVICE = '{'cuda' if backend == 'cuda' else 'cpu'}'{TORCH}"
    result = run(case_file(gated_add_case()), "--impl", script(source, body), python=python_with("torch"))
    assert failed <= result.failed_names and bool(failed) == bool(result.code), result.out
    if failed & {"canaries"}:
        assert "the tensor made at my impl.py:1" in result.out


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("fault", "code"),
    [("", 0), ("cupy.cuda.runtime.memsetAsync(own.data.ptr + 128, 1, 1, inputs['X'].stream)", 1)],
)
def test_cupy_array_is_guarded(run, case_file, script, fault, code):
    result = run(
        case_file(gated_add_case()),
        "--impl",
        script(CUPY, fault + "\nreturn own"),
        python=python_with("cupy"),
    )
    assert result.code == code and result.failed_names == ({"canaries"} if fault else set()), result.out


@pytest.mark.emulator_only
@pytest.mark.parametrize(
    ("body", "failed"),
    [
        ("ctypes.memset(own.ctypes.data + own.nbytes, 1, 1)", {"canaries"}),
        ("out += own * 0", {"values", "outputs_written"}),
        ("own.resize(5000, refcheck=False)\nout += np.zeros(8, np.float32)", set()),
    ],
)
def test_numpy_array_is_guarded_and_poisoned(run, case_file, script, body, failed):
    impl = script(NUMPY_GATED_ADD, "own = np.empty_like(x)\n" + body)
    result = run(case_file(gated_add_case()), "--impl", impl)
    assert failed <= result.failed_names and bool(failed) == bool(result.code), result.out


@pytest.mark.emulator_only
def test_what_could_not_be_guarded_is_said(run, case_file, script):
    result = run(
        case_file(gated_add_case()), "--impl", script(NUMPY_GATED_ADD, "for _ in range(300): np.empty(8)")
    )
    checks = {check["name"]: check["status"] for check in result.report["cases"][0]["checks"]}
    assert result.code == 0 and checks["own_memory"] == "skip"


@pytest.mark.emulator_only
@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("return x + y * gate", "PASS"),
        ("return [x + y * gate, None]", "PASS"),
        ("return {'output': x + y * gate}", "PASS"),
        ("np.asarray(outputs['output'])[...] = x + y * gate\nreturn x", "PASS"),
        ("return x + y", "wrong values"),
        ("return (x + y * gate).T", "it returned float32[8, 4] for output, which is float32[4, 8]"),
        ("return (x + y * gate).astype(float)", "it returned float64[4, 8]"),
        ("return {'Output': x + y * gate}", "output is not fully written"),
    ],
)
def test_function_may_return_its_outputs(run, case_file, script, body, says):
    assert says in run(case_file(gated_add_case()), "--impl", script(RETURNS, body)).out


@pytest.mark.emulator_only
def test_returned_outputs_are_in_the_order_of_the_contract(run, script):
    impl = """
import numpy as np
DEVICE = "cpu"
def linear_attention_gate(inputs, outputs, attrs):
    a, bias, scale, b = (np.asarray(inputs[name], float) for name in ("a", "dt_bias", "decay_scale", "b"))
    results = scale * np.logaddexp(0, a + bias), 1 / (1 + np.exp(-b))
    return [result.astype(inputs["a"].dtype) for result in results]
"""
    assert run("--case", "linear_attention_gate/model/T=float32", "--impl", script(impl)).code == 0
