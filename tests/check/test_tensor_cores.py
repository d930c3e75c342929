"""A tensor core cuts its sums short. That passes by default only where both factors have at most 16 bits."""

import numpy as np
import pytest
import torch
from conformance.judge.tasks import Instance
from conformance.values.tensor_cores import bare_products, narrow_products
from torch.nn import functional as f

from support.checks import check_as_given, failure_of

KEPT = {"backend": "cpu", "keep": ["a", "b"]}


def cut(x, largest, bits):
    step = np.ldexp(1.0, np.frexp(largest)[1] - bits)
    return np.trunc(x / step) * step


@np.errstate(invalid="ignore")
def on_tensor_cores(a, b, c=0):
    total = (torch.zeros(1, len(a), b.shape[1]).double() + c).numpy()
    for terms in (a.double().T[:, :, None] * b.double()[:, None]).split(16):
        part = np.concatenate([total, terms])
        total = cut(part, np.abs(part).max(0), 26).sum(0, keepdims=True)
        total = cut(total, total, 24)
    return torch.from_numpy(total[0]).float()


def kernel(a, b):
    return on_tensor_cores(a, b)


def reference(a, b):
    return a.float() @ b.float()


def positive(terms=4096):
    torch.manual_seed(0)
    return torch.rand(16, terms).half(), torch.rand(terms, 16).half()


@pytest.mark.parametrize("second", [lambda b: b, lambda b: (127 * b).char()], ids=["float16", "int8"])
def test_narrow_factors_need_no_allowance(second):
    a, b = positive()
    check_as_given(kernel, reference, (a, second(b)), **KEPT)


def test_a_total_that_grows_and_then_cancels_keeps_what_it_has_lost():
    torch.manual_seed(0)
    a, b = torch.randn(16, 16384).sort().values, torch.randn(16384, 16).sort().values
    check_as_given(kernel, reference, (a.half(), b.half()), **KEPT)


def with_bias(a, b, c):
    return reference(a, b) + c


def test_a_large_bias_that_is_cut_with_the_total_needs_the_allowance():
    torch.manual_seed(0)
    example = torch.randn(16, 4096).half(), torch.randn(4096, 16).half(), torch.randn(16) * 1e4
    failure_of(on_tensor_cores, with_bias, example, backend="cpu", keep=["a", "b", "c"])
    check_as_given(on_tensor_cores, with_bias, example, allow=["tf32"], backend="cpu", keep=["a", "b", "c"])


def test_a_long_sum_does_not_excuse_a_bias_of_16_bits():
    torch.manual_seed(0)
    example = torch.randn(8, 8192).half(), torch.randn(8192, 8).half(), torch.randn(8) * 1e4
    failure_of(
        lambda a, b, c: with_bias(a, b, c.half().float()),
        with_bias,
        example,
        backend="cpu",
        keep=["a", "b", "c"],
    )


@pytest.mark.parametrize("is_wide", [(True, True), (False, True)])
def test_a_float32_factor_needs_the_allowance(is_wide):
    example = tuple(own.float() if wide else own for own, wide in zip(positive(), is_wide, strict=True))
    failure_of(kernel, reference, example, **KEPT)
    check_as_given(kernel, reference, example, allow=["tf32"], **KEPT)


def with_a_16_bit_total(a, b):
    total = 0
    for left, right in zip(a.split(512, 1), b.split(512), strict=True):
        total = (total + reference(left, right)).half().float()
    return total


@pytest.mark.parametrize(
    "wrong",
    [
        with_a_16_bit_total,
        lambda a, b: reference(a, b) - reference(a[:, 1500:1501], b[1500:1501]),
        lambda a, b: reference(a, b) * 0.9998,
    ],
    ids=["accumulator", "term", "factor"],
)
def test_it_excuses_no_fault(wrong):
    failure_of(wrong, reference, positive(), **KEPT)


def rounded_eight_times(a, b):
    total = 0
    for left, right in zip(a.chunk(8, 1), b.chunk(8), strict=True):
        total = (total + reference(left, right)).half()
    return total


def test_a_long_sum_that_no_case_shortens_does_not_excuse_a_16_bit_total():
    torch.manual_seed(0)
    a, weights = torch.randn(8, 32768).half(), torch.rand(32768, 32).half()
    failure_of(
        lambda a: rounded_eight_times(a.sigmoid(), weights),
        lambda a: a.sigmoid() @ weights,
        (a,),
        backend="cpu",
    )


def test_a_residual_does_not_hide_a_16_bit_total():
    torch.manual_seed(0)
    example = torch.rand(16, 65536).half(), (torch.rand(65536, 64) / 16384).half(), torch.rand(16, 64).half()

    def wrong(a, b, c):
        total = torch.zeros(c.shape)
        for left, right in zip(a.split(4096, 1), b.split(4096), strict=True):
            total = total.half() + reference(left, right)
        return (total + c).half()

    failure_of(wrong, lambda a, b, c: torch.addmm(c, a, b), example, backend="cpu")


def test_mixed_signs_show_a_term_that_is_lost_among_many_positive_ones():
    def wrong(a, b):
        return (reference(a, b) - reference(a[:, 9000:9001], b[9000:9001])).half()

    a, b = positive(32768)
    failure = failure_of(wrong, torch.mm, (a, b / 8), backend="cpu")
    assert "kernel/mixed_signs" in {own["id"] for own in failure.report["cases"] if own["status"] == "fail"}


def test_a_cut_that_only_just_fails_gets_the_advice():
    torch.manual_seed(0)
    example = torch.rand(16, 65536).half(), (torch.rand(65536, 64) / 8).half()
    failure = failure_of(
        lambda a, b: (reference(a, b) * 2 * 0.9996).half(), lambda a, b: a @ (b * 2), example, **KEPT
    )
    assert 'allow=["tf32"]' in str(failure)


def test_a_long_cut_sum_needs_the_allowance_only_if_no_case_shortens_it():
    a, b = positive(65536)
    example = a[:2], b[:, :2].clone()
    result = kernel(*example)

    def cut_for_the_example(a, b):
        # The imitation is too slow for every case.
        return result.clone() if all(map(torch.equal, (a, b), example)) else reference(a, b)

    check_as_given(cut_for_the_example, reference, example, backend="cpu")
    failure_of(cut_for_the_example, reference, example, **KEPT)
    check_as_given(cut_for_the_example, reference, example, allow=["tf32"], **KEPT)


def test_zeros_show_a_factor_that_a_long_sum_would_excuse_in_a_16_bit_result():
    a, b = positive(1 << 17)
    example = a[:2] / 8, b[:, :2].clone()
    failure = failure_of(lambda a, b: (reference(a, b) * 0.998).half(), torch.mm, example, backend="cpu")
    assert any("sparse" in own["id"] for own in failure.report["cases"] if own["status"] == "fail")


@pytest.mark.parametrize(
    ("count", "product"),
    [
        (1, lambda h, w: h @ h),
        (1, lambda h, w: h.float().tril().T.contiguous() @ w.half().float()),
        (1, lambda h, w: w.softmax(1) @ h.float()),
        (1, lambda h, w: f.scaled_dot_product_attention(*[h[None].float()] * 3)),
        (0, lambda h, w: f.scaled_dot_product_attention(h[None].float(), h[None].float(), w[None])),
        (0, lambda h, w: h.float() @ w),
        (0, lambda h, w: h.float().exp() @ h.float()),
        (0, lambda h, w: h.float().mul_(w) @ h.float()),
        (0, lambda h, w: h.float().copy_(w) @ h.float()),
        (0, lambda h, w: h.float().masked_fill(w > 0, 0.1) @ h.float()),
        (0, lambda h, w: torch.where(w > 0, h.float(), w) @ h.float()),
        (0, lambda h, w: h[0] @ h[1]),
    ],
)
def test_a_factor_is_narrow_only_while_it_holds_such_values(count, product):
    program = Instance(product, [torch.randn(4, 4).half(), torch.randn(4, 4)]).recorded()[0]
    assert len(narrow_products(program)) == count


@pytest.mark.parametrize(
    ("count", "product"),
    [
        (1, lambda h, w: h @ w),
        (1, lambda h, w: (w.float() @ h.T.float()).half()),
        (1, lambda h, w: f.conv1d(h[None], w[..., None])),
        (0, lambda h, w: f.conv1d(h[None], w[..., None], w[0])),
        (0, lambda h, w: f.scaled_dot_product_attention(w[None], w[None], h[None])),
        (0, lambda h, w: w @ w),
        (0, lambda h, w: h.sigmoid() @ w),
        (0, lambda h, w: w.softmax(1) @ h),
        (0, lambda h, w: h.clone().add_(1) @ w),
        (0, lambda h, w: torch.addmm(w, h, w)),
        (0, lambda h, w: (h @ w).float() + w),
        (0, lambda h, w: (h @ w).add_(w)),
    ],
)
def test_zeros_in_an_input_show_the_roundings_only_of_a_bare_product(count, product):
    program = Instance(product, [torch.randn(4, 4).half(), torch.randn(4, 4).half()]).recorded()[0]
    assert len(bare_products(program, frozenset([*program.inputs][:1]))) == count
