"""The verdict on values where a bound says little: deep or large references, and those with no rule."""

import random

import conformance
import pytest
import torch
import triton
import triton.language as tl
from torch.nn import functional as f

from support.checks import DEVICE, cause_of, check_as_given, checks_of_example, failure_of

BF16, F16 = torch.bfloat16, torch.float16


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype)


def stack_of_layers(count, dtype, gain=1):
    weights = [gain * randn(48, 48, dtype=dtype).to(DEVICE) / 7 for _ in range(count)]

    def run(x, activation=f.silu):
        for weight in weights:
            x = f.rms_norm(x + activation(x @ weight), [48], eps=1e-6)
        return x

    return run


@pytest.mark.parametrize("spoil", [torch.zeros_like, lambda y: y * 1.04, lambda y: y.roll(1, 0)])
def test_a_deep_result_cannot_be_spoilt(spoil):
    net = stack_of_layers(6, BF16)
    assert (
        cause_of(lambda x: spoil(net(x)), lambda x: net(x), randn(6, 48, dtype=BF16), keep="x") == "accuracy"
    )


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (lambda y: y.argmax(-1), lambda y: y.argsort(-1)[:, -3]),
        (
            lambda y: (20 * y.float()).round().to(torch.int8),
            lambda y: (23 * y.float()).round().to(torch.int8),
        ),
        (lambda y: y > 0.5, lambda y: y > 0.8),
    ],
)
def test_integers_from_a_deep_result_are_judged(right, wrong):
    net, x = stack_of_layers(5, BF16), randn(12, 48, dtype=BF16)
    check_as_given(lambda x: right(net(x)), lambda x: right(net(x)), x, keep="x")
    failure_of(lambda x: wrong(net(x)), lambda x: right(net(x)), x, keep="x")


def test_a_result_that_is_all_noise_cannot_be_checked():
    def chaotic(x):
        for _ in range(30):
            x = (3 * x).sin() * 2
        return x

    with pytest.raises(conformance.CheckError, match="zeros in all of output would pass"):
        check_as_given(chaotic, chaotic, randn(4, 64, dtype=BF16))


@pytest.mark.parametrize("seed", range(6))
def test_the_error_that_is_said_to_be_noticed_is(seed):
    dice = random.Random(seed)
    dtype = dice.choice([BF16, F16, torch.float32])
    net, x = stack_of_layers(dice.choice([0, 1, 4]), dtype), randn(dice.choice([1, 9]), 48, dtype=dtype)

    def reference(x):
        return net(x).tanh()

    noticed = checks_of_example(check_as_given(reference, reference, x, keep="x"))["values"]["errors"][
        "noticed"
    ]
    assert noticed < 0.06
    factor = 1 + dice.choice([-1, 1]) * noticed
    failure_of(lambda x: (reference(x).double() * factor).to(dtype), reference, x, keep="x")


LARGE = {
    "product": (lambda a, b: a @ b, [(1024, 512), (512, 512)]),
    "norm": (lambda a, b: f.rms_norm(a, [2000], b, 1e-6), [(700, 2000), (2000,)]),
    "attention": (
        lambda a, b: f.scaled_dot_product_attention(a, b, b.flip(-1), is_causal=True),
        [(1, 2, 700, 16)] * 2,
    ),
    "joined": (
        lambda a, b: torch.cat([a.exp(), b.T.cumsum(1)])[torch.arange(999) * 7 % 2048],
        [(1024, 1024)] * 2,
    ),
}


@pytest.mark.parametrize("name", LARGE)
def test_where_only_tiles_are_proven_one_wrong_element_is_among_them(name):
    function, shapes = LARGE[name]
    example, options = [randn(*shape) for shape in shapes], {"backend": "cpu", "keep": ["a", "b"]}
    values = checks_of_example(check_as_given(function, function, example, **options))["values"]
    assert values["status"] == "pass" and "elements that have one" in values["message"]
    assert 0 < values["errors"]["unconstrained"] < values["errors"]["elements"]
    right = function(*example)
    ordinary = (right.abs() > right.square().mean().sqrt()).nonzero()
    place = ordinary[random.Random(name).randrange(len(ordinary))].tolist()

    def spoilt(*inputs):
        result = function(*inputs).clone()
        result[tuple(place)] *= 1.05
        return result

    report = failure_of(spoilt, function, example, **options).report
    assert checks_of_example(report)["values"]["errors"]["worst"]["index"] == place


def test_an_operator_without_a_rule_costs_only_its_own_proof():
    def both(x):
        return x.exp(), torch.fft.rfft(x).abs()

    with pytest.warns(conformance.CheckWarning, match="fft.* has no rule"):
        report = check_as_given(both, both, randn(4, 64))
    checks = report["cases"][0]["checks"]
    assert [own["status"] for own in checks if own["name"] == "values"] == ["pass", "skip"]
    assert cause_of(lambda x: (x.exp(), both(x)[1] * 1.001), both, randn(4, 64)) == "accuracy"


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (lambda x: torch.fmax(x, torch.zeros_like(x)), torch.relu),
        (lambda x: x.nansum(-1), lambda x: x.sum(-1)),
        (lambda x: (2 * x).clamp(-3e38, 3e38), lambda x: 2 * x),
        (lambda x: x.cumsum(-1).nan_to_num(0, torch.inf, -torch.inf), lambda x: x.cumsum(-1)),
    ],
)
def test_what_is_not_finite_must_come_out(kernel, reference):
    failure = failure_of(kernel, reference, randn(4, 16))
    assert failure.report["causes"][0]["check"] == "non_finite" and "non_finite=False" in str(failure)
    check_as_given(kernel, reference, randn(4, 16), non_finite=False)


def test_a_nan_that_meets_only_a_masked_weight_may_be_skipped():
    def reference(q, k, v):
        return f.scaled_dot_product_attention(q, k, v, is_causal=True)

    def by_rows(q, k, v):
        rows = [(q[i] @ k[: i + 1].T / 8**0.5).softmax(-1) @ v[: i + 1] for i in range(len(q))]
        return torch.stack(rows)

    def whole(q, k, v):
        return (q @ k.T / 8**0.5 + torch.full((6, 6), -torch.inf, device=q.device).triu(1)).softmax(-1) @ v

    def filled(q, k, v):
        is_later = torch.ones(6, 6, dtype=torch.bool, device=q.device).triu(1)
        return (q @ k.T / 8**0.5).masked_fill(is_later, -torch.inf).softmax(-1) @ v

    example = [randn(6, 8) for _ in range(3)]
    check_as_given(by_rows, reference, example)
    check_as_given(by_rows, whole, example)
    check_as_given(whole, reference, example)
    check_as_given(whole, filled, example)


def test_online_softmax_may_overflow_where_its_sum_does():
    def online(x, v):
        weights = (x - x.amax(-1, keepdim=True)).exp()
        return weights @ v / weights.sum(-1, keepdim=True)

    example = randn(4, 32) / 100, torch.cat([torch.full((32, 2), 2e38), randn(32, 6)], 1)
    check_as_given(online, lambda x, v: x.softmax(-1) @ v, example, keep=["x", "v"])


def truncated(x):
    return (x.view(torch.int32) & -(1 << 13)).view(torch.float32)


@pytest.mark.parametrize(
    ("allowance", "kernel", "reference", "example"),
    [
        ("tf32", lambda a, b: truncated(a) @ truncated(b), lambda a, b: a @ b, [(24, 32), (32, 24)]),
        ("rearranged", lambda e, g, b: (e - g) * b + g, lambda e, g, b: e * b + g * (1 - b), [(8, 64)] * 3),
        (
            "hardware_tanh",
            lambda x: x.tanh() * (1 + 2**-12 * (1e3 * x).nan_to_num(0, 0, 0).sin()),
            torch.tanh,
            [(8, 64)],
        ),
    ],
)
def test_the_advice_names_the_one_allowance_that_would_do(allowance, kernel, reference, example):
    example = [randn(*shape, dtype=BF16 if allowance == "rearranged" else torch.float32) for shape in example]
    assert f'pass allow=["{allowance}"]' in str(failure_of(kernel, reference, example, backend="cpu"))
    check_as_given(kernel, reference, example, backend="cpu", allow=[allowance])
    failure_of(lambda *inputs: kernel(*inputs) * 1.03, reference, example, backend="cpu", allow=[allowance])


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x: (x * x).sum(-1, keepdim=True).float().div(64).sqrt().half().expand(-1, 64) * 1,
        lambda x: (x.float().square().mean(-1, keepdim=True).sqrt() * 1.003).half().expand(-1, 64) * 1,
    ],
    ids=["overflows", "scaled"],
)
def test_no_advice_would_pass_a_wrong_result(kernel):
    def reference(x):
        return x.float().square().mean(-1, keepdim=True).sqrt().half().expand(-1, 64) * 1

    failure = failure_of(kernel, reference, randn(8, 64, dtype=F16))
    assert "no allowance explains this" in str(failure)


def test_no_grade_excuses_an_overflow():
    def reference(x):
        return (x.float() * x.float()).sum(-1).sqrt().half()

    example = 300 * randn(8, 32, dtype=F16)
    failure = failure_of(
        lambda x: (x * x).sum(-1).sqrt(), reference, example, precision="tensor_core", keep="x"
    )
    assert failure.report["cases"][0]["precision"] is None


def test_a_finding_can_be_waived_with_a_reason():
    def swallows(x):
        return (2 * x).nan_to_num()

    report = check_as_given(swallows, lambda x: 2 * x, randn(70), waive={"non_finite": "it is meant to"})
    waived = [case for case in report["cases"] if case["status"] == "xfail"]
    assert waived and all(case["message"] == "it is meant to" for case in waived)
    assert (
        cause_of(lambda x: 1.5 * swallows(x), lambda x: 2 * x, randn(70), waive={"non_finite": "so"})
        == "values"
    )
    assert cause_of(lambda x: 3 * x, lambda x: 2 * x, randn(70), waive={"values": "so"}) == "accuracy"
    with pytest.raises(conformance.CheckError, match="no case could judge"):
        check_as_given(
            lambda x: 3 * x, lambda x: 2 * x, randn(70), keep="x", waive={"values": "so", "accuracy": "so"}
        )
    with pytest.raises(conformance.CheckError, match="a reason for each"):
        check_as_given(swallows, swallows, randn(70), waive={"race": " "})
    with pytest.warns(conformance.CheckWarning, match="no case has failed"):
        check_as_given(swallows, swallows, randn(70), waive={"race": "harmless"})


def test_work_that_would_take_too_long_is_refused_with_a_size_that_would_do():
    example = [torch.zeros(1, dtype=BF16).expand(16384, 16384)] * 2
    with pytest.raises(
        conformance.CheckError,
        match=r"would (take|need) about \d+ .* This size would do: a = bfloat16\[\d+, ",
    ):
        check_as_given(torch.mm, lambda a, b: a @ b, example, backend="cpu")


def gated(x, rectify=torch.relu):
    value, gate = x.chunk(2, -1)
    return value * rectify(gate)


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (lambda x: gated(x, lambda gate: torch.where(gate.isnan(), 0, gate.relu())), gated),
        (lambda x: torch.where(x == torch.inf, x, -x), torch.neg),
        (lambda x: x[:, :16].isnan().any(-1), lambda x: x.isnan().any(-1)),
        (lambda x: ~x[[0, -1]].isfinite().all(), lambda x: ~x.isfinite().all()),
        (lambda x: x.argmax(-1).masked_fill(x.isnan().any(-1), 2**31 - 1), lambda x: x.argmax(-1)),
    ],
)
def test_what_is_not_finite_is_tried_in_many_places_and_never_excused(kernel, reference):
    assert "pass allow" not in str(failure_of(kernel, reference, randn(6, 32)))


def test_a_kernel_that_spreads_an_infinity_is_told_how_to_declare_that():
    def by_a_product(x):
        return x @ torch.ones(16, 16, device=x.device).triu()

    assert "pass non_finite=False" in str(failure_of(by_a_product, lambda x: x.cumsum(-1), randn(4, 16)))
    check_as_given(by_a_product, lambda x: x.cumsum(-1), randn(4, 16), non_finite=False)


def test_a_small_fault_in_a_deep_network_gets_no_advice():
    net = stack_of_layers(3, BF16)
    failure = failure_of(
        lambda x: net(x, lambda y: y * (1.25 * y).sigmoid()), lambda x: net(x), randn(24, 48, dtype=BF16)
    )
    assert "no allowance explains this" in str(failure)


@triton.jit
def racing_kernel(x, y, last):
    place = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(y + place, 2 * tl.load(x + place))
    tl.store(last, tl.program_id(0) + 1)


def test_values_are_still_judged_after_a_waived_race():
    def kernel(x, factor=1):
        y = torch.empty_like(x)
        racing_kernel[(2,)](x * factor, y, x.new_zeros(1, dtype=torch.int32))
        return y

    options = {"backend": "ptx", "keep": "x", "waive": {"race": "nothing reads it"}}
    assert cause_of(kernel, lambda x: 2 * x, randn(64), backend="ptx", keep="x") == "race"
    assert check_as_given(kernel, lambda x: 2 * x, randn(64), **options)["cases"][0]["status"] == "xfail"
    assert cause_of(lambda x: kernel(x, 1.01), lambda x: 2 * x, randn(64), **options) == "values"


CHUNKED = {"backend": "cpu", "allow": "chunked_recurrence"}


def delta_rule(q, k, v):
    state, outputs = q.new_zeros(32, 32, dtype=torch.float32), []
    for query, key, value in zip(q.float(), f.normalize(k.float(), dim=-1), v.float(), strict=True):
        state = state + key[:, None] * (value - key @ state)
        outputs.append(query @ state)
    return torch.stack(outputs).to(v.dtype)


def delta_rule_as_one_chunk(q, k, v):
    def stored(x):
        return x.to(v.dtype).float()

    keys = f.normalize(k.float(), dim=-1)
    lower = (stored(keys) @ stored(keys).T).tril(-1)
    inverse = torch.linalg.solve_triangular(lower, torch.eye(len(k)), upper=False, unitriangular=True)
    return (stored((q.float() @ stored(keys).T).tril()) @ stored(stored(inverse) @ v.float())).to(v.dtype)


@pytest.mark.parametrize("offset", [0, 1, 30])
def test_a_chunked_recurrence_passes_with_its_allowance(offset):
    example = [(randn(64, 32) + offset).to(BF16) for _ in range(3)]
    check_as_given(delta_rule_as_one_chunk, delta_rule, example, keep=["q", "k", "v"], **CHUNKED)


def test_so_it_does_at_a_few_tokens():
    example = [randn(12, 32, dtype=BF16) for _ in range(3)]
    report = check_as_given(
        delta_rule_as_one_chunk,
        delta_rule,
        example,
        axes={name: ("t", None) for name in "qkv"},
        keep=["q", "k", "v"],
        **CHUNKED,
    )
    assert report["run"]["domains"]["kernel"].startswith("t 1 to 129")


@pytest.mark.parametrize(
    "spoil", [lambda y: y * 1.02, lambda y: y.masked_fill(y.isnan().any(), torch.nan)], ids=["factor", "nan"]
)
def test_that_allowance_excuses_no_other_fault(spoil):
    example = [randn(16, 32, dtype=BF16) for _ in range(3)]
    failure_of(
        lambda *own: spoil(delta_rule_as_one_chunk(*own)), delta_rule, example, keep=["q", "k"], **CHUNKED
    )


def test_a_case_that_only_float64_rejects_is_listed_as_not_checked():
    def pick(x):
        # In float64, a tiny x does not vanish beside 1.
        return x[((x[:1].abs() / 64 + 1 > 1) & (x[:1].abs() < 1e-5)).long() * 99]

    with pytest.warns(conformance.CheckWarning, match="could not be judged"):
        check_as_given(pick, pick, torch.tensor([1.0, 2.0]), backend="cpu")


def test_a_product_with_a_constant_factor_keeps_the_errors_of_its_sums():
    def term_by_term(a, b):
        return sum(column[:, None] * row for column, row in zip(a.float().T, b.float(), strict=True)).half()

    # The terms cancel in pairs, but for the last.
    terms = randn(512, 64, dtype=F16).abs()
    example = (torch.cat([terms, -terms, terms[:, :1] / 256], 1), torch.full((129, 8), 4001.0).half())
    check_as_given(term_by_term, lambda a, b: a @ b, example, keep=["a", "b"], backend="cpu")


def test_nearly_equal_weights_may_round_apart():
    def attention(scores, v, stored=lambda weights: weights):
        return (stored(scores.float().softmax(-1)) @ v.float()).to(v.dtype)

    def on_a_boundary(weights):
        return (weights * (1 + 2**-8)).to(BF16).float() / (1 + 2**-8)

    half = randn(8, 4)
    example = (randn(64, 16, dtype=BF16) * 1e-6, torch.cat([half, 0.05 - half]).to(BF16))
    check_as_given(
        lambda *own: attention(*own, on_a_boundary), attention, example, keep=["scores", "v"], backend="cpu"
    )
