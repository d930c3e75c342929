"""The yardstick allows what a plain loop or an intrinsic rounds away, and little more."""

import conformance
import pytest
import torch
from conformance.cases.stresses import thinned
from torch.nn import functional as f

from support.checks import as_tf32, check_as_given, failed_cases, failure_of


def serial_sum(terms):
    total = torch.zeros_like(terms[..., 0])
    for term in terms.unbind(-1):
        total = total + term
    return total


def test_a_serial_float32_sum_passes_the_yardstick_alone():
    options = {"allow": "rearranged", "backend": "cpu"}
    check_as_given(serial_sum, lambda x: x.sum(-1), torch.randn(16, 600), **options)
    check_as_given(
        lambda a, b: serial_sum(a[:, None] * b),
        lambda a, b: a @ b.T,
        (torch.randn(8, 300), torch.randn(8, 300)),
        **options,
    )
    failure_of(
        lambda x: x.half().float().sum(-1), lambda x: x.sum(-1), torch.randn(16, 600), keep="x", **options
    )


def in_one_loop(a, b):
    return torch.from_numpy((a * b).numpy().cumsum(1, dtype="float32")[:, -1].copy())


@pytest.mark.parametrize("terms", [1 << 17, 1 << 20])
def test_a_long_product_may_be_summed_in_one_loop_and_is_still_held_tight(terms):
    example = torch.rand(2, terms), torch.rand(terms)
    check_as_given(in_one_loop, torch.mv, example, backend="cpu")
    with pytest.raises(conformance.Failure):
        check_as_given(
            lambda a, b: in_one_loop(a, b) * 1.003,
            torch.mv,
            example,
            keep=["input0", "input1"],
            backend="cpu",
        )


def test_one_loop_may_hold_a_total_that_grows_and_then_cancels():
    torch.manual_seed(0)
    a, b = torch.randn(64, 1 << 16).sort().values, torch.rand(1 << 16) + 2
    check_as_given(in_one_loop, lambda a, b: a @ b, (a, b), backend="cpu", keep=["a", "b"])


def from_the_bias(a, b, c):
    terms = torch.cat([c.expand(len(a), -1)[..., None], a[:, None] * b.T], -1)
    return torch.from_numpy(terms.numpy().cumsum(-1, dtype="float32")[..., -1].copy())


@pytest.mark.parametrize(("draw", "size"), [(torch.randn, 1e4), (torch.rand, 1e6)], ids=["scatter", "drift"])
@pytest.mark.parametrize(
    "reference",
    [
        lambda a, b, c: torch.addmm(c, a, b),
        lambda a, b, c: a @ b + c,
        lambda a, b, c: (a.view(2, 8, -1) @ b).add_(c).view(16, 16),
        lambda a, b, c: f.conv1d(a.T[None], b.T[..., None], c)[0].T,
    ],
    ids=["addmm", "added", "in_place", "convolution"],
)
def test_a_total_may_start_from_a_large_bias(reference, draw, size):
    torch.manual_seed(0)
    example = draw(16, 4096), draw(4096, 16), torch.randn(16) * size
    options = {"backend": "cpu", "keep": ["a", "b", "c"]}
    check_as_given(from_the_bias, reference, example, **options)
    failure_of(lambda a, b, c: a @ b * 0.75 + c, reference, example, **options)


@pytest.mark.parametrize(
    "wrong",
    [lambda a, b, c: as_tf32(a) @ as_tf32(b) + c, lambda a, b, c: a @ b + c * 1.00002],
    ids=["factors", "bias"],
)
def test_a_large_bias_excuses_no_rounding_of_the_inputs(wrong):
    torch.manual_seed(0)
    example = torch.randn(16, 1024), torch.randn(1024, 16), torch.randn(16) * 1e4
    failure_of(wrong, lambda a, b, c: a @ b + c, example, backend="cpu")


@pytest.mark.parametrize("terms", [1 << 14, 1 << 18])
def test_a_long_product_whose_terms_cancel_may_not_round_them(terms):
    torch.manual_seed(0)
    example = torch.randn(4, terms), torch.randn(terms)
    check_as_given(in_one_loop, torch.mv, example, backend="cpu")
    with pytest.raises(conformance.Failure, match="off by"):
        check_as_given(lambda a, b: as_tf32(a) @ as_tf32(b), torch.mv, example, backend="cpu")


@pytest.mark.parametrize(
    ("reference", "shapes"),
    [
        (lambda x: x.sum(), [(256, 512)]),
        (lambda x: x.norm(), [(1 << 17,)]),
        (lambda x, y: x @ y, [(2, 1 << 17), (1 << 17,)]),
        (lambda x, y: (x - y).square().sum(), [(1 << 17,)] * 2),
        (lambda x, y: f.conv1d(x, y), [(1, 1 << 15, 4), (2, 1 << 15, 3)]),
    ],
    ids=["sum", "norm", "product", "distance", "convolution"],
)
def test_zeros_show_a_factor_that_a_long_sum_would_excuse(reference, shapes):
    torch.manual_seed(0)
    example = tuple(map(torch.rand, shapes))
    failure = failure_of(lambda *given: reference(*given) * 1.00002, reference, example, backend="cpu")
    failed = failed_cases(failure)
    assert any("sparse" in name for name in failed), failed


@pytest.mark.parametrize("ends", [(1.1, 1.9), (-3, -0.3)])
def test_exact_sums_show_that_factor_where_a_range_has_no_zero(ends):
    torch.manual_seed(0)
    example = tuple(torch.empty(shape).uniform_(*ends) for shape in ((2, 1 << 16), (1 << 16,)))
    options = {"backend": "cpu", "ranges": {"a": ends, "b": ends}}

    def kernel(a, b):
        assert all(ends[0] <= own.double().min() and own.double().max() <= ends[1] for own in (a, b))
        return in_one_loop(a, b)

    domain = check_as_given(kernel, lambda a, b: a @ b, example, **options)["run"]["domains"]["kernel"]
    assert "mostly zeros in a and b" in domain.partition("not tried")[2]
    failure = failure_of(lambda a, b: a @ b * 1.00002, lambda a, b: a @ b, example, **options)
    assert "kernel/few_steps" in failed_cases(failure)


def test_a_range_that_ends_just_above_zero_keeps_its_sums_sparse():
    torch.manual_seed(0)
    # The type has no 1e-20, and rounds it down.
    options = {"backend": "cpu", "ranges": {"x": (1e-20, 2)}, "allow": ["rearranged"]}
    example = torch.rand(2, 1 << 17) + 1
    failure = failure_of(lambda x: as_tf32(x).sum(1), lambda x: x.sum(1), example, **options)
    assert "kernel/sparse_x" in failed_cases(failure)


@pytest.mark.filterwarnings("ignore:.*has no rule")
def test_a_convolutions_long_gradient_is_held_as_a_product_is():
    def reference(gradient, x):
        return torch.nn.grad.conv1d_weight(x, (2, 1, 1), gradient).flatten()

    def one_loop(gradient, x):
        return in_one_loop(gradient[0], x[0, 0])

    torch.manual_seed(0)
    for draw in (torch.rand, torch.randn):
        example = draw(1, 2, 1 << 16), draw(1, 1, 1 << 16)
        check_as_given(one_loop, reference, example, backend="cpu", keep=["gradient", "x"])
    failure_of(lambda *given: reference(*map(as_tf32, given)), reference, example, backend="cpu")


def test_a_running_mean_may_be_rounded_at_each_zero():
    def running_mean(x):
        rows = x.numpy()
        mean = 0 * rows[:, 0]
        for count, column in enumerate(rows.T, 1):
            mean += (column - mean) / count
        return torch.from_numpy(mean)

    torch.manual_seed(0)
    example = thinned(torch.rand(4, 1 << 15), 1 << 15, seed=0)
    check_as_given(running_mean, lambda x: x.mean(1), example, backend="cpu", keep=["x"], deterministic=False)


def test_a_mean_may_be_taken_around_its_first_element():
    torch.manual_seed(0)
    example = torch.randn(256, 2048)
    options = {"backend": "cpu", "non_finite": False}
    check_as_given(lambda x: x[:, 0] + (x - x[:, :1]).mean(1), lambda x: x.mean(1), example, **options)


def test_an_intrinsic_may_err_the_same_way_on_all_small_arguments():
    def elu(x, bias):
        return torch.where(x > 0, x, (x.double().exp() * (1 - bias)).float() - 1)

    example = (torch.randn(16, 16384) * 2.0**-20,)
    options = {"backend": "cpu", "keep": ["x"]}
    check_as_given(lambda x: elu(x, 2.0**-26), lambda x: f.elu(x), example, **options)
    with pytest.raises(conformance.Failure):
        check_as_given(lambda x: elu(x, 2.0**-22), lambda x: f.elu(x), example, **options)


def test_a_log_softmax_may_subtract_its_rounded_total():
    def reference(x, targets):
        return f.cross_entropy(x, targets, reduction="none")

    def loss(x, targets, rounded=lambda total: total):
        return rounded(x.logsumexp(1)) - x.gather(1, targets[:, None])[:, 0]

    example = 128 * torch.randn(4, 4096), torch.randint(4096, (4,))
    options = {"backend": "cpu", "keep": ["x", "targets"]}
    check_as_given(loss, reference, example, backward=True, **options)
    failure_of(lambda x, targets: loss(x, targets, as_tf32), reference, example, **options)
