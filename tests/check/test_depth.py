"""On deep references, sound forms pass and small faults fail. CI runs a share of them."""

import copy

import pytest
import torch

from support.checks import HAS_GPU, check_as_given, failure_of
from support.deep_references import BUILDERS, built

TYPES = (torch.bfloat16, torch.float16, torch.float32)
IN_CI = {("gpt2", torch.bfloat16), ("resnet", torch.float16), ("rnn", torch.float32)}
EACH = [
    pytest.param(name, dtype, id=f"{name}-{dtype}", marks=[] if (name, dtype) in IN_CI else pytest.mark.slow)
    for name in BUILDERS
    for dtype in TYPES
]


@pytest.fixture(autouse=True)
def without_shortcuts():
    """On a GPU, PyTorch convolves in TF32, and its fused encoder layer is far less exact than float32."""
    torch.backends.mha.set_fastpath_enabled(not HAS_GPU)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
    torch.backends.mha.set_fastpath_enabled(True)


def allowed_for(name):
    """cuDNN's recurrence uses the hardware's tanh, and torch.compile leaves that layer to it."""
    return ["hardware_tanh"] * (name == "rnn" and HAS_GPU)


@pytest.mark.parametrize(("name", "dtype"), EACH)
def test_sound_forms_pass(name, dtype):
    module, x = built(name, dtype)
    report = check_as_given(module, module, x, shrink=False, allow=allowed_for(name))
    (values,) = (check for check in report["cases"][0]["checks"] if check["name"] == "values")
    assert 0 < values["errors"]["noticed"] < 0.05
    if dtype != torch.float32:
        wide = copy.deepcopy(module).float()
        check_as_given(lambda x: wide(x.float()).to(dtype), module, x, shrink=False, allow=allowed_for(name))


@pytest.mark.parametrize(("name", "dtype"), EACH)
def test_a_factor_and_another_activation_fail(name, dtype):
    (module, x), (other, _) = built(name, dtype), built(name, dtype, is_right=False)
    for kernel in (lambda x: module(x) * 1.05, other):
        failure = failure_of(kernel, module, x, keep="x")
        assert "pass allow" not in str(failure)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("name", BUILDERS)
def test_a_compiled_form_passes(name, dtype):
    module, x = built(name, dtype)
    torch.compiler.reset()
    compiled = torch.compile(module)
    # A fork would compile it again.
    compiled(x)
    check_as_given(lambda x: compiled(x), module, x, shrink=False, allow=allowed_for(name))
