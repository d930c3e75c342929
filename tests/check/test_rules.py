"""Each rule against PyTorch itself: its kernel must pass, with a bound, and fail once it is a little off."""

import pytest
import torch
from torch.nn import functional as f

from support.checks import check_as_given, failure_of

pytestmark = pytest.mark.filterwarnings("error::conformance.CheckWarning")


def updated_through_views(x, i):
    y = x.clone()
    y[1:, ::2] += 1
    y.t()[3].mul_(x[:, 0])
    y[x > 1] = 0.5
    torch.add(x[0], x[1], alpha=3, out=y[2])
    return y


def elementwise(x, i):
    positive = x.abs() + 0.5
    return [
        *(
            function(x)
            for function in (torch.exp, torch.expm1, torch.tanh, torch.erf, torch.atan, torch.sin, torch.cos)
        ),
        *(function(positive) for function in (torch.log, torch.log1p, torch.log2, torch.sqrt, torch.rsqrt)),
        *(function(x) for function in (f.gelu, f.silu, f.mish, f.elu, f.softplus, f.hardswish, f.logsigmoid)),
        *(positive**1.7, 2**x, x**3, 1 / positive, torch.lerp(x, positive, 0.3), x.clamp(-0.3, 0.1)),
        *((3 * x).floor(), (3 * x).ceil(), (3 * x).round(), x.sign(), torch.where(x > 0.1, x, -2 * x)),
        x.nan_to_num(3, 4, -5),
    ]


def reductions(x, i):
    return [
        *(
            x.sum(0),
            x.mean(),
            x.amax(1),
            x.min(),
            x.var(1),
            x.std(0, correction=0),
            x.logsumexp(1),
            x[:, :4].prod(1),
        ),
        *(
            x.norm(dim=1),
            x.norm(1),
            x.norm(3, dim=0),
            x.softmax(0),
            x.log_softmax(1),
            x.cumsum(1),
            x.cumprod(0),
        ),
        *(x.cummax(1).values, x.sort(1).values, x.topk(3, 0).values, f.layer_norm(x, [12], x[0], x[1])),
        *(f.group_norm(x.view(2, 6, 6), 3, x[:, 0]), f.rms_norm(x, [12], x[2], 1e-6), f.normalize(x)),
        f.batch_norm(x, None, None, training=True),
    ]


def movements(x, i):
    wide = i.view(6, 1).expand(6, 12)
    return [
        *(
            torch.cat([x, x.flip(0)], 1).roll(2, 1),
            x.tril(1),
            f.pad(x, (1, 2), value=3),
            x.repeat(2, 1)[3:, 1::3],
        ),
        *(
            x[i],
            x[:, i],
            x[i, i],
            x.view(6, 2, 6)[i, :, i],
            x.gather(1, wide),
            f.embedding(i, x),
            x.index_select(1, i),
        ),
        *(
            x.index_add(0, i, x),
            x.scatter_add(0, wide, x),
            x.scatter(1, i.view(6, 1), 2.0),
            updated_through_views(x, i),
        ),
        f.cross_entropy(x, i, ignore_index=5),
    ]


def products(x, i):
    image, weights = x.view(1, 2, 6, 6), x.flatten()[:36].view(2, 2, 3, 3)
    return [
        *(x @ x.t(), x @ x[0], x[0] @ x[1], f.linear(x, x, x[:, 0]), torch.einsum("ij,kj->ki", x, x.tanh())),
        *(f.conv2d(image, weights, x[0, :2], 2, 1), f.conv2d(image, weights[:, :1], groups=2, dilation=2)),
        *(
            f.conv_transpose2d(image, weights, stride=2, padding=1, output_padding=1),
            f.conv1d(x, x.view(4, 6, 3)),
        ),
        *(
            f.max_pool2d(image, 3, 2, 1),
            f.avg_pool2d(image, 3, 2, 1, True, False),
            f.adaptive_avg_pool2d(image, 2),
        ),
        f.scaled_dot_product_attention(image, image, image, is_causal=True),
    ]


def integers(x, i):
    small = i.to(torch.int8)
    return [
        *(
            small * 100,
            (i - 3) // 2,
            (i - 3) % 4,
            torch.div(i - 3, 2, rounding_mode="trunc"),
            (i << 3 | 5) >> 1 & ~i ^ 9,
        ),
        *(
            i.cumsum(0),
            (x > 0).sum(1),
            (x > 1).any(0),
            (x * 9).clamp(-99, 99).to(torch.int8),
            x.argmax(1),
            x.argmin(),
        ),
        *(x.topk(3).indices, x.sort(dim=0, stable=True).indices, x.exp().max(1).indices, (x > 0) & (x < 1)),
    ]


def spoilt(function):
    def run(*arguments):
        return [y * 1.001 if y.is_floating_point() else ~y for y in function(*arguments)]

    return run


def example(dtype=torch.float32):
    return torch.randn(6, 12).to(dtype), torch.tensor([4, 0, 5, 2, 2, 1])


GROUPS = [elementwise, reductions, movements, products, integers]


@pytest.mark.parametrize("function", GROUPS)
def test_pytorch_passes(function):
    check_as_given(function, function, example(), backend="cpu", shrink=False)


@pytest.mark.parametrize("function", [elementwise, reductions, products])
def test_float32_inside_passes_in_bfloat16(function):
    def widened(x, i):
        return [y.bfloat16() for y in function(x.float(), i)]

    check_as_given(widened, function, example(torch.bfloat16), backend="cpu", shrink=False)


@pytest.mark.parametrize("function", GROUPS)
def test_every_output_fails_once_it_is_spoilt(function):
    report = failure_of(spoilt(function), function, example(), backend="cpu", keep="x").report
    (case,) = report["cases"]
    failed = {
        check["tensor"] for check in case["checks"] if check["name"] == "values" and check["status"] == "fail"
    }
    assert failed == {f"output{i}" for i in range(len(function(*example())))}


def test_the_references_own_roundings_may_be_made_or_left_out():
    def eager(x):
        return x / torch.sqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * 0.3 + x

    x = torch.randn(4, 64).bfloat16()
    check_as_given(eager, eager, x)
    check_as_given(lambda x: eager(x.float()).bfloat16(), eager, x)
    failure_of(eager, lambda x: eager(x.float()).bfloat16(), x)


def test_a_cast_to_a_type_that_no_input_has_must_round():
    def through_half(x):
        return x.half().float()

    check_as_given(through_half, through_half, torch.randn(64))
    failure_of(torch.clone, through_half, torch.randn(64))


def test_fp8_quantisation_passes_either_way_of_scaling_and_fails_with_another_scale():
    def quantised(x, largest=448, by_reciprocal=False):
        scale = (x.abs().amax(-1, keepdim=True) / largest).clamp(min=1e-6)
        return (x * (1 / scale) if by_reciprocal else x / scale).to(torch.float8_e4m3fn)

    check_as_given(lambda x: quantised(x, by_reciprocal=True), quantised, torch.randn(4, 64))
    failure_of(lambda x: quantised(x, largest=440), quantised, torch.randn(4, 64))


def test_equal_values_may_be_ranked_either_way_but_not_twice():
    def from_the_end(x):
        return x.shape[1] - 1 - x.flip(1).sort(dim=1, descending=True, stable=True).indices[:, :3]

    def first_of_each_value(x):
        return (x.unsqueeze(1) == x.topk(3).values.unsqueeze(2)).int().argmax(2)

    check_as_given(from_the_end, lambda x: x.topk(3).indices, torch.randn(4, 20))
    failure_of(first_of_each_value, lambda x: x.topk(3).indices, torch.randn(4, 20))


def test_a_mask_must_be_infinite():
    def masked(x, value=-torch.inf):
        return x.masked_fill(torch.ones_like(x, dtype=torch.bool).triu(1), value)

    check_as_given(masked, masked, torch.randn(5, 5))
    failure_of(lambda x: masked(x, 0), masked, torch.randn(5, 5))
