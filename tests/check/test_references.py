"""References of every kind can be used: each passes as its own kernel, and fails once it is off."""

import conformance
import pytest
import torch
from conformance.values.proof import Prover
from torch.nn import functional as f

from support.checks import check_as_given, checks_of_example, failure_of

BF16 = torch.bfloat16
DICE = torch.Generator().manual_seed(0)
X, Y = torch.randn(2, 5, 20, generator=DICE).unbind()
X, Y = X.clone(), Y.clone()
INTEGERS = torch.randint(-3000, 3000, (5, 20), generator=DICE, dtype=torch.int32)
NO_KEY_IN_ROW_0 = torch.arange(5).view(5, 1) > torch.arange(5)


def updated_together(p, g):
    torch._foreach_mul_([p], 0.9)
    torch._foreach_addcdiv_([p], [g], torch._foreach_add(torch._foreach_abs([g]), 1), -0.1)


def by_segments(x, lengths):
    return torch.cat([part - part.mean(0) for part in x.split(lengths.tolist())])


# Those whose every element gets a bound.
PROVEN = {
    "a float32 scale of no axes": (lambda s, x: x * s + s, (torch.tensor(1.2345), X.to(BF16))),
    "integers beside bfloat16": (lambda x, i: x + i, (X.to(BF16), INTEGERS)),
    "a mean in another type": (lambda x: x.mean(-1, dtype=BF16), X + 1),
    "a comparison that wraps": (lambda u: u < -2, INTEGERS.to(torch.uint8)),
    "a fraction among integers": (lambda i: i.masked_fill(i < 0, -1.9), INTEGERS),
    "floor division": (lambda x, y: torch.div(x, y, rounding_mode="floor"), (X, Y)),
    "a cast to float8": (lambda x: (x * 100).to(torch.float8_e4m3fn), X),
    "a row with no key": (
        lambda q, m: f.scaled_dot_product_attention(q, q, q, m),
        (X[None] / 2, NO_KEY_IN_ROW_0),
    ),
    "foreach": (updated_together, (X, Y)),
    "lengths": (by_segments, (X, torch.tensor([2, 3]))),
    "one length": (lambda x, n: x[: n.item()].sum(0), (X, torch.tensor(4))),
    "a branch": (lambda x: x.exp() if x[0, 0] > x[0, 1] else x.sin(), X),
    "a mask's elements": (lambda x, y: x[y > 0].square(), (X, Y)),
    "one_hot": (lambda i: f.one_hot(i), torch.tensor([3, 0, 2])),
}
MEASURED = {
    "float64": (lambda x: f.layer_norm(x @ x.T, [5]), X.double()),
    "a float that is read": (lambda x: x / x.abs().sum().item(), X),
    "a tensor from a list": (lambda x: torch.tensor([x.sum(), x.square().sum()], device=x.device), X),
    "integers beyond 2^53": (lambda i: i.long() * 0x9E3779B97F4A7 % 1021, INTEGERS),
    "unique": (lambda x: (4 * x).round().unique(), X),
}


def spoilt(function):
    def run(*arguments):
        result = function(*arguments)
        if result is None:
            return arguments[0].mul_(1.02)
        if result.dtype == torch.float64:
            return result * (1 + 1e-9)
        return (result.float() * 1.1).to(result.dtype) if result.is_floating_point() else ~result

    return run


@pytest.mark.parametrize("name", PROVEN | MEASURED)
def test_it_passes_and_can_fail(name, monkeypatch):
    function, example = (PROVEN | MEASURED)[name]
    proofs = Prover.proofs

    def with_no_excuse(prover, allowed, results=None, excused=None):
        assert not excused, "the tracer does not agree with PyTorch"
        return proofs(prover, allowed, results)

    monkeypatch.setattr(Prover, "proofs", with_no_excuse)
    report = check_as_given(function, function, example, backend="cpu")
    assert checks_of_example(report)["values"]["status"] == "pass" or name in MEASURED
    failure_of(spoilt(function), function, example, backend="cpu")


def test_the_references_own_result_passes_where_it_is_outside_the_bounds():
    x = torch.randn(4, 24).to(BF16)
    check_as_given(lambda x: x.log_softmax(-1), lambda x: x.log_softmax(-1), x, backend="cpu")
    check_as_given(
        lambda x: x.float().log_softmax(-1).to(BF16), lambda x: x.log_softmax(-1), x, backend="cpu"
    )


def test_float32_inside_fails_a_float64_reference_only_if_that_gives_float64():
    check_as_given(lambda x: x.exp(), lambda x: x.double().exp().float(), X)
    failure_of(lambda x: x.float().exp().double(), lambda x: x.exp(), X.double())


def test_a_float_that_is_read_may_be_held_wider():
    check_as_given(
        lambda x: (x.float() / x.float().norm()).to(BF16), lambda x: x / x.norm().item(), X.to(BF16)
    )


def test_a_reference_passes_as_itself_where_it_takes_a_fused_path():
    layer = (
        torch.nn.TransformerEncoderLayer(16, 2, 32, 0, batch_first=True).half().eval().requires_grad_(False)
    )
    check_as_given(layer, layer, 3000 * torch.randn(1, 6, 16).half(), backend="cpu")


def test_a_kernel_may_raise_where_the_reference_does():
    square = torch.eye(4) + 0.1
    with pytest.warns(conformance.CheckWarning, match="has no rule"):
        report = check_as_given(torch.linalg.cholesky, torch.linalg.cholesky, square, backend="cpu")
    assert "kernel/negative" not in [case["id"] for case in report["cases"]]


def test_a_random_reference_is_told_how_to_take_its_mask():
    with pytest.raises(
        conformance.CheckError, match=r"(?s)draws random numbers, at .*test_references.py.*mask"
    ):
        check_as_given(torch.clone, lambda x: f.dropout(x, 0.5), X)
