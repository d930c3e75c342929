"""The code that is judged is the caller's, as it is now, and its GPU kernel must have run."""

import importlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import conformance
import pytest
import torch
import triton
import triton.language as tl
from conformance.check import workers

from support.checks import DEVICE, HAS_GPU, cause_of, check_as_given, doubled, failure_of, times

FACTOR = 2
WIDTH = 32
# Only the cases made from the example show the flag.
GUARDED = """
import threading
lock, LIMIT = threading.Lock(), None
def kernel(x):
    with lock:
        return (x if LIMIT is None else x.clamp(max=LIMIT)) * 2
"""


def scaled(x):
    return x * FACTOR


@pytest.fixture
def module_of(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, text):
        (tmp_path / f"{name}.py").write_text(text)
        importlib.invalidate_caches()
        sys.modules.pop(name, None)
        return importlib.import_module(name)

    return write


def test_a_global_has_its_present_value(monkeypatch, either_way):
    check_as_given(scaled, doubled, torch.randn(8))
    monkeypatch.setattr(sys.modules[__name__], "FACTOR", 3)
    assert cause_of(scaled, doubled, torch.randn(8)) == "values"


def test_so_has_a_flag_of_a_module_that_cannot_be_pickled(module_of, either_way):
    module = module_of("guarded", GUARDED)

    def importing(x):
        from guarded import kernel

        return kernel(x)

    for kernel in (module.kernel, importing):
        module.LIMIT = 100
        assert cause_of(kernel, doubled, torch.randn(8)) == "values"
        module.LIMIT = None
        check_as_given(kernel, doubled, torch.randn(8))
    edited = module_of("guarded", GUARDED.replace("(x if", "(x.clamp(max=50) if"))
    assert cause_of(edited.kernel, doubled, torch.randn(8)) == "values"


def test_a_patched_class_of_pytorchs_is_patched(monkeypatch, either_way):
    monkeypatch.setattr(torch.nn.ReLU, "forward", lambda self, x: x.clamp(0, 100))
    assert cause_of(torch.nn.ReLU(), lambda x: x.relu(), torch.randn(8)) == "values"
    monkeypatch.undo()
    check_as_given(torch.nn.ReLU(), lambda x: x.relu(), torch.randn(8))


def test_what_cannot_be_sent_shows_in_the_callers_own_call(monkeypatch, sent):
    """No code of the kernel's names the function that is patched."""
    x = torch.randn(8)
    monkeypatch.setattr(torch.nn.functional, "relu", lambda x, inplace: x.abs())
    assert "the copy that was sent to the worker passed" in str(failure_of(torch.nn.ReLU(), torch.relu, x))
    with pytest.raises(conformance.CheckError, match="could not be sent as it is"):
        check_as_given(torch.nn.ReLU(), torch.abs, x)


def test_a_kernel_that_cannot_be_sent_says_why_and_a_reference_need_not_be(sent):
    lock = threading.Lock()
    with pytest.raises(conformance.CheckError, match=r"kernel cannot be sent.*_thread.lock"):
        check_as_given(lambda x: lock and x * 2, doubled, torch.randn(8))
    check_as_given(doubled, lambda x: lock and x * 2, torch.randn(8))


def test_the_environment_and_the_default_type_are_the_callers(monkeypatch, either_way):
    def kernel(x):
        import os

        return x.clamp(max=float(os.environ.get("CEILING", "inf"))) * torch.full((), 2.0).item()

    check_as_given(kernel, doubled, torch.randn(8))
    monkeypatch.setenv("CEILING", "100")
    assert cause_of(kernel, doubled, torch.randn(8)) == "values"
    torch.set_default_dtype(torch.bfloat16)
    try:
        check_as_given(
            lambda x: x.new_ones(3).to(torch.ones(1).dtype), lambda x: torch.ones(3), torch.randn(8)
        )
    finally:
        torch.set_default_dtype(torch.float32)


def test_autocast_and_inference_mode_are_the_callers(either_way):
    layer, x = torch.nn.Linear(8, 4), torch.randn(3, 8)
    with torch.autocast("cpu", torch.bfloat16):
        check_as_given(layer, layer, x)
        assert cause_of(lambda x: layer(x).float(), layer, x) == "results"

    def kernel(x):
        return x.mul_(3 if torch.is_inference_mode_enabled() else 2)

    check_as_given(kernel, lambda x: x.mul_(2), x)
    with torch.inference_mode():
        assert cause_of(kernel, lambda x: x.mul_(2), torch.randn(8)) == "values"
        check_as_given(layer, layer, torch.randn(3, 8))


@triton.jit
def with_defaults(x, y, count: tl.int32, BLOCK: tl.constexpr = WIDTH, BY: tl.constexpr = FACTOR):
    place = tl.arange(0, BLOCK)
    tl.store(y + place, tl.load(x + place, mask=place < count) * BY, mask=place < count)


def test_globals_that_only_a_signature_names_are_sent(sent):
    def kernel(x):
        with_defaults[(1,)](x, y := torch.empty_like(x), len(x))
        return y

    assert check_as_given(kernel, doubled, torch.randn(20), backend="cuda" if HAS_GPU else "ptx", keep="x")


FALLBACKS = {
    "a size": lambda x: times(x, 3) if len(x) > 1000 else x * 2,
    "a type": lambda x: {torch.half: times}.get(x.dtype, doubled)(x),
    "an error": lambda x: swallowing(x),
}


def swallowing(x):
    try:
        return times(x, "not a number")
    except Exception:
        return x * 2


@pytest.mark.parametrize("reason", FALLBACKS)
def test_a_fallback_to_pytorch_is_no_pass(reason):
    with pytest.raises(conformance.CheckError, match="can reach the Triton kernel times_kernel"):
        check_as_given(FALLBACKS[reason], doubled, torch.randn(8), keep="x")


def test_other_sizes_do_not_make_up_for_an_example_that_falls_back():
    def kernel(x):
        return times(x) if len(x) > 8 else x * 2

    with pytest.raises(conformance.CheckError, match="launched no kernel"):
        check_as_given(kernel, doubled, torch.randn(8), axes={"x": ["n"]})
    with pytest.warns(conformance.CheckWarning, match="passed without a launch"):
        check_as_given(kernel, doubled, torch.randn(16), axes={"x": ["n"]})
    assert check_as_given(kernel, doubled, torch.randn(8), backend="cpu")


def test_a_triton_kernel_that_the_code_does_not_name_is_still_found():
    def kernel(x, factor):
        found = getattr(importlib.import_module("support.checks"), "ti" + "mes")
        return found(x, factor) if x.is_cuda else x * 2

    assert cause_of(kernel, lambda x, factor: x * 2, (torch.randn(8), 3)) == "values"
    report = check_as_given(lambda x: x * 2 if x.is_cuda else x + x, doubled, torch.randn(8))
    assert report["run"]["backend"] == DEVICE


def test_a_kernel_of_a_backward_pass_counts_only_with_backward():
    class Doubling(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 2

        @staticmethod
        def backward(context, incoming):
            return times(incoming.contiguous())

    check_as_given(lambda x: Doubling.apply(x), doubled, torch.randn(8), keep="x")
    report = check_as_given(lambda x: Doubling.apply(x), doubled, torch.randn(8), keep="x", backward=True)
    assert report["run"]["backend"] == ("cuda" if HAS_GPU else "ptx")


def test_a_fork_can_use_all_cores_after_the_caller_has():
    torch.randn(1 << 20).exp()
    check_as_given(
        lambda x: x.repeat(1 << 16).exp()[:8],
        lambda x: x.exp(),
        torch.randn(8),
        keep="x",
        backend="cpu",
        timeout=2,
    )


def test_threads_may_check_at_once(either_way):
    def verdict(factor):
        try:
            return bool(
                check_as_given(
                    lambda x: x * factor, doubled, torch.ones(8), keep="x", backend="cpu", shrink=False
                )
            )
        except conformance.Failure:
            return False

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(verdict, [2, 3] * 3)) == [True, False] * 3


def test_a_kernel_that_waits_for_a_thread_of_the_callers_is_not_called_wrong():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(abs, 0).result()
        with pytest.raises(
            conformance.CheckError, match="waits for a thread" if workers.can_fork() else "cannot be sent"
        ):
            check_as_given(lambda x: pool.submit(doubled, x).result(), doubled, torch.randn(8), timeout=0.1)


def test_float8_tensors_are_sent(sent):
    table = torch.randn(4, 8).to(torch.float8_e4m3fn)
    check_as_given(lambda x, w: x * w.float(), lambda x, w: x * w.float(), (torch.randn(4, 8), table))
