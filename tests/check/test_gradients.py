"""With no option, check judges a backward pass too, and says which gradients a pass covers."""

import shutil

import conformance
import pytest
import torch
from torch import randn

from support.checks import domain_of, doubled, hunted, times


def function_of(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Own", (torch.autograd.Function,), methods).apply


def scaling(backward):
    def forward(context, x, w):
        context.save_for_backward(x, w)
        return x * w

    return function_of(forward, lambda context, gradient: backward(gradient, *context.saved_tensors))


GRADIENTS = {
    "backward/example": lambda g, x, w: (g * w, g.sum(0)),
    "backward/x.shape0_17": lambda g, x, w: (g * w, (g * x)[:16].sum(0)),
    "backward/zero_row_x": lambda g, x, w: (
        g * w * (x.sum(1, keepdim=True) != 0).reciprocal(),
        (g * x).sum(0),
    ),
    "backward/broadcast_grad_output": lambda g, x, w: (g * w * bool(g.stride(0)), (g * x).sum(0)),
}


@pytest.mark.parametrize("case", GRADIENTS)
def test_gradients_are_checked_unasked(case):
    failure = hunted(scaling(GRADIENTS[case]), lambda x, w: x * w, (randn(4, 8), randn(8)))
    assert f"such as {case}\n" in str(failure) and "pass backward=False" in str(failure)


def test_a_mended_backward_pass_passes_the_shrunk_case_though_it_gives_only_some_gradients(either_way):
    example = (randn(2, 4, 8), randn(4, 8))
    failure = hunted(scaling(lambda g, x, w: (g, None)), lambda x, w: x * w, example, shrink=True)
    assert "x = float32[1, 1, 1]" in str(failure)
    mended, case = scaling(lambda g, x, w: (g * w, None)), failure.folder / "shrunk.json"
    assert conformance.check(mended, lambda x, w: x * w, example, cases=case)["summary"]["pass"] == 1
    hunted(scaling(lambda g, x, w: (g, None)), lambda x, w: x * w, example, cases=case)
    shutil.rmtree(failure.folder)


def test_a_table_without_a_gradient_is_told_or_if_it_requires_one_a_failure():
    kernel, x, w = scaling(lambda g, x, w: (g * w, None)), randn(2, 4, 8), randn(4, 8)
    domain = domain_of(kernel, lambda x, w: x * w, (x, w), axes={}, strides=False)
    assert domain.endswith("gradients of x; not tried: gradients of w, past 2^31")
    hunted(kernel, lambda x, w: x * w, (x, w.requires_grad_()), axes={}, strides=False)


@pytest.mark.parametrize("shape", [(8,), (4, 8)])
def test_a_weight_or_an_activation_needs_its_gradient_unless_the_example_says_otherwise(shape):
    kernel, x, w = scaling(lambda g, x, w: (g * w, None)), randn(4, 8), randn(shape)
    assert "it gives None for the gradient of w" in str(hunted(kernel, lambda x, w: x * w, (x, w)))
    assert "gradients of x;" in domain_of(kernel, lambda x, w: x * w, (x.requires_grad_(), w), axes={})


def test_both_factors_of_a_product_need_their_gradients_and_a_mask_does_not():
    def forward(context, a, b):
        context.save_for_backward(b)
        return a @ b

    kernel = function_of(forward, lambda context, g: (g @ context.saved_tensors[0].mT, None))
    assert "gradient of b" in str(
        hunted(kernel, lambda a, b: a @ b, (randn(2, 3, 4), randn(2, 4, 5)), axes={})
    )
    masking, example = scaling(lambda g, x, w: (g * w, None)), (randn(4, 8), randn(4, 8))
    assert "not tried: gradients of mask" in domain_of(masking, lambda x, mask: x * mask, example, axes={})


def test_the_target_of_a_loss_needs_no_gradient():
    def forward(context, x, target):
        context.save_for_backward(target)
        return (x * target).sum(1)

    kernel = function_of(forward, lambda context, g: (g[:, None] * context.saved_tensors[0], None))
    example = (randn(4, 8), randn(4, 8))
    assert "not tried: gradients of t" in domain_of(kernel, lambda x, t: (x * t).sum(1), example, axes={})


def test_a_backward_pass_that_reads_a_value_is_asked_only_for_the_gradients_that_it_gives():
    kernel = scaling(lambda g, x, w: (g * w, None if g.equal(g) else g))
    assert "not tried: gradients of w" in domain_of(
        kernel, lambda x, w: x * w, (randn(2, 4, 8), randn(4, 8)), axes={}
    )


def test_a_result_that_is_cut_off_from_autograd_fails_unless_that_is_declared():
    def reference(x):
        return x * 2, x.sum(1)

    def declaring(context, x):
        results = reference(x)
        context.mark_non_differentiable(results[1])
        return results

    twice = function_of(lambda _, x: x * 2, lambda _, g: g * 2)
    failure = hunted(lambda x: (twice(x), x.detach().sum(1)), reference, randn(3, 4), axes={})
    assert "its output1 has no gradient" in str(failure)
    declared = function_of(declaring, lambda _, g, __: g * 2)
    assert "not tried: gradients through output1" in domain_of(declared, reference, randn(3, 4), axes={})


def test_a_forward_pass_that_breaks_for_gradients_fails_and_one_that_refuses_them_is_told():
    def saving(how):
        def forward(context, x):
            if context.needs_input_grad[0]:
                how(x)
            return x * 2

        return function_of(forward, lambda _, g: g * 2), doubled, randn(4)

    def refuse(_):
        raise ValueError("for inference only")

    assert "in the gradients" in str(hunted(*saving(lambda x: x.view(3, -1)), axes={}))
    assert "gradients (it refuses inputs that require one)" in domain_of(*saving(refuse), axes={})


def test_an_update_in_place_has_its_gradients_checked():
    def in_place(factor):
        def forward(context, x):
            context.mark_dirty(x)
            return x.mul_(2)

        return function_of(forward, lambda _, g: g * factor), lambda x: x.mul_(2), randn(4)

    assert "in the gradients" in str(hunted(*in_place(1), axes={}))
    assert "gradients of x" in domain_of(*in_place(2), axes={})


def test_each_input_is_also_the_only_one_to_require_a_gradient():
    def forward(context, x, w):
        context.save_for_backward(x, w)
        return x * w

    def backward(context, g):
        x, w = context.saved_tensors
        return g * w, g * x if context.needs_input_grad[0] else None

    failure = hunted(function_of(forward, backward), lambda x, w: x * w, (randn(4), randn(4)), axes={})
    assert "a gradient that only w requires" in str(failure)


def test_an_updated_input_that_is_returned_needs_its_gradient():
    def forward(_, x, total):
        return total.data.add_(x) * 2

    def reference(x, total):
        return total.add_(x) * 2, total

    twice = function_of(forward, lambda _, g: (g * 2, None))
    failure = hunted(lambda x, total: (twice(x, total), total), reference, (randn(4), randn(4)), axes={})
    assert "its total_after has no gradient" in str(failure)


def test_at_a_tie_of_two_inputs_they_share_the_gradient():
    def larger(tie_goes_to_second):
        def forward(context, a, b):
            context.save_for_backward(a, b)
            return a.maximum(b)

        def backward(context, g):
            a, b = context.saved_tensors
            return g * (a >= b), g * ((b > a) | ((a == b) & tie_goes_to_second))

        return function_of(forward, backward), lambda a, b: a.maximum(b), (randn(3, 8), randn(3, 8))

    assert "gradients of a and b" in domain_of(*larger(False), axes={}, strides=False)
    assert "grad_a + grad_b" in str(hunted(*larger(True), axes={}, strides=False))


def maximum_with(shares):
    def forward(context, x):
        context.save_for_backward(x)
        return x.amax(1)

    def backward(context, gradient):
        (x,) = context.saved_tensors
        return gradient[:, None] * shares(x == x.amax(1, keepdim=True))

    return function_of(forward, backward), lambda x: x.amax(1), randn(3, 8)


def test_at_a_tie_the_gradient_may_go_to_any_maximum_but_not_to_each():
    to_the_last = maximum_with(lambda ties: ties & (ties.cumsum(1) == ties.sum(1, keepdim=True)))
    assert "gradients of x" in domain_of(*to_the_last, axes={}, strides=False)
    assert "but all have one sum" in str(hunted(*maximum_with(lambda ties: ties), axes={}, strides=False))


def test_a_smooth_function_has_one_gradient_at_equal_values_too():
    kernel = scaling(lambda g, x, w: (g * w * (x != 0), (g * x).sum(0)))
    assert "backward/zero_row_x" in str(hunted(kernel, lambda x, w: x * w, (randn(4, 8), randn(8)), axes={}))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_the_gradients_of_flash_attention_pass(dtype):
    def reference(q, k, v):
        return ((q.float() @ k.float().mT / q.shape[-1] ** 0.5).softmax(-1) @ v.float()).to(q.dtype)

    kernel, example = (
        torch.nn.functional.scaled_dot_product_attention,
        [randn(1, 2, 24, 16).to(dtype) for _ in "qkv"],
    )
    assert "gradients of k, q and v" in domain_of(
        kernel, reference, example, axes={}, strides=False, non_finite=False, allow="rearranged"
    )


def test_a_fault_that_only_the_forward_pass_of_training_has_is_found():
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return times(x, is_masked=not context.needs_input_grad[0])

        @staticmethod
        def backward(context, gradient):
            return gradient * 2

    assert "an access outside a tensor" in str(
        hunted(Twice.apply, doubled, randn(70), axes={}, strides=False)
    )


def test_a_copy_in_a_wrapper_is_no_backward_pass():
    def kernel(x):
        return x.clone().copy_(times(x.contiguous())) + 0 * x

    assert "gradients (it has none)" in domain_of(kernel, doubled, randn(70), non_finite=False, axes={})
