"""With no option, check finds what the example hides, says how to declare it, and says what a pass covers."""

import itertools
import re
import shutil

import conformance
import pytest
import torch
import triton
import triton.language as tl
from torch import randn

from support.checks import DEVICE, HAS_GPU, domain_of, doubled, failure_of, hunted


def way_out(failure):
    """The argument that the failure offers, as options."""
    return eval(f"dict({re.search(r'domain, .*pass (?:ranges=.* or )?(.*)', str(failure))[1]})")


def from_rows(x):
    return x.as_strided(x.shape, (x.shape[1], 1)) * 2 if x.stride() == (x.shape[1] + 8, 1) else x * 2


TABLE = (randn(6, 4), torch.arange(6))
HIDDEN = {
    "x.shape[1] = 129 in place of 8": (
        lambda x: x * 2 * (torch.arange(x.shape[1], device=x.device) < 128),
        doubled,
        randn(2, 8),
    ),
    "x with padded rows": (from_rows, doubled, randn(2, 8)),
    "any valid indices in i": (
        lambda x, i: x[torch.arange(len(i), device=x.device) % len(x)],
        lambda x, i: x[i],
        TABLE,
    ),
    "any values in w": (lambda w: (w * 2).int(), lambda w: w.int() * 2, torch.arange(9, dtype=torch.int8)),
    "alpha = 0.625": (lambda x, alpha: x + 1, lambda x, alpha: x + alpha, (randn(4), 1.0)),
}


def by_groups(q, k, spread=torch.Tensor.repeat_interleave):
    return q * spread(k, len(q) // len(k))


def segment_sums(x, offsets, longest):
    return torch.stack([x[a:b][:longest].sum() for a, b in itertools.pairwise(offsets.tolist())])


def loss(x, target, ignored):
    return torch.nn.functional.cross_entropy(x, target, ignore_index=ignored, reduction="sum") / len(target)


ONES, OFFSETS = torch.ones(8, dtype=torch.int64), torch.tensor([0, 3, 8])
MORE_HIDDEN = {
    "other values in m": (lambda x, m: x + 0, lambda x, m: x.masked_fill(m == 0, 0), (randn(8), ONES)),
    "q.shape[0] twice as long": (
        lambda q, k: by_groups(q, k, torch.Tensor.repeat),
        lambda q, k: by_groups(q, k),
        (randn(4), randn(4)),
    ),
    "betas.0 = ": (lambda x, betas: x * betas[1], lambda x, betas: x * betas[0], (randn(4), (0.9, 0.9))),
    "factor = 3": (lambda x, factor: x + 0, lambda x, factor: x * factor, (randn(4), 1)),
    "scale = ": (lambda x, scale=1.0: x + 0, lambda x, scale=1.0: x * scale, randn(4)),
    "some indices of -100": (
        loss,
        lambda x, t, ignored: torch.nn.functional.cross_entropy(x, t, ignore_index=ignored),
        (randn(6, 5), torch.arange(6) % 5, -100),
    ),
    "some lengths of 0": (
        lambda x, n: x * (torch.arange(x.shape[1], device=x.device) < n.clamp(min=1)[:, None]),
        lambda x, n: x * (torch.arange(x.shape[1], device=x.device) < n[:, None]),
        (randn(2, 9), torch.tensor([3, 5])),
    ),
    "other segments in b": (
        lambda x, a, b: segment_sums(x, a, None) * 2,
        lambda x, a, b: segment_sums(x, a, None) + segment_sums(x, b, None),
        (randn(8), OFFSETS, OFFSETS.clone()),
    ),
    "causal = False": (
        lambda x, causal: x.tril(),
        lambda x, causal: x.tril() if causal else x + 0,
        (randn(4, 4), True),
    ),
    "flip = True": (lambda x, flip=False: -x, lambda x, flip=False: -x.flip(0) if flip else -x, randn(4)),
    "dim = 0": (lambda x, dim: x.sum(-1), lambda x, dim: x.sum(dim), (randn(4, 4), -1)),
    "k = 3": (
        lambda x, k: x.topk(k).values.roll(2),
        lambda x, k: x.topk(k).values,
        (randn(9), 2),
    ),
    "window.0 = 0": (
        lambda x, window=(-1, -1): x.roll(window[1]),
        lambda x, window=(-1, -1): x.roll(window[0]),
        randn(4),
    ),
    "window = 9": (
        lambda x, window: x.tril(window // 8 * 8),
        lambda x, window: x.tril(window),
        (randn(8, 20), 8),
    ),
    "flip = True, and by = 2": (
        lambda x, by, flip=False: x.flip(0) if flip else x.roll(by),
        lambda x, by, flip=False: (x.flip(0) if flip else x).roll(by),
        (randn(5), 0),
    ),
    "flip = True, and x.shape[0] = 131": (
        lambda x, flip=False: x.flip(0) * (len(x) < 128) if flip else -x,
        lambda x, flip=False: x.flip(0) if flip else -x,
        randn(5),
    ),
    "group = 4, with scales.shape[0] twice": (
        lambda w, scales, group: w * scales[torch.arange(len(w), device=w.device) // 8],
        lambda w, scales, group: w * scales.repeat_interleave(group),
        (randn(24), randn(3), 8),
    ),
    "table.shape[0] twice as long": (
        lambda x, table: x * table[-len(x) :],
        lambda x, table: x * table[: len(x)],
        (randn(6), randn(6)),
    ),
    "ignored = 4": (
        lambda x, t, ignored: loss(x, t, -100),
        lambda x, t, ignored: loss(x, t, ignored),
        (randn(6, 5), torch.arange(6) % 5, -100),
    ),
    "config.90 = ": (
        lambda x, config: x + 0,
        lambda x, config: x * config[90],
        (randn(4), [1.0] * 100),
    ),
    "k.shape[2] twice as long": (
        lambda q, k, v: q @ k.mT @ v * (v.shape[2] == q.shape[2]),
        lambda q, k, v: q @ k.mT @ v,
        [randn(2, 6, 4) for _ in "qkv"],
    ),
    "k.shape[1] twice as long": (
        lambda q, k, v: q @ k[:, : q.shape[1]].mT @ v[:, : q.shape[1]],
        lambda q, k, v: q @ k.mT @ v,
        [randn(2, 6, 4) for _ in "qkv"],
    ),
    "x.shape[0] = 1 in place of 4": (
        lambda x: x if len(x) == 1 else x.cumsum(0),
        lambda x: x.cumsum(0),
        randn(4),
    ),
    "a, b transposed": (
        lambda a, b: (a + b) * (a.stride() != b.stride() or a.stride(1) == 1),
        lambda a, b: a + b,
        (randn(3, 4), randn(3, 4)),
    ),
}


@pytest.mark.parametrize("change", MORE_HIDDEN)
def test_what_the_example_hides_is_found(change):
    assert f"brought on by {change}" in str(hunted(*MORE_HIDDEN[change], backward=False))


def test_settings_may_change_the_shape_and_the_type_of_a_result():
    def pooled(x, width, widens=False):
        return torch.nn.functional.avg_pool1d(x, width).to(torch.float64 if widens else x.dtype)

    assert "other values of width and widens" in domain_of(pooled, pooled, (randn(2, 12), 2), axes={})


def test_a_stored_case_keeps_a_setting_that_its_shapes_need():
    kernel, reference, example = MORE_HIDDEN["group = 4, with scales.shape[0] twice"]
    failure = hunted(kernel, reference, example, shrink=True, backward=False)
    for name in ("cases.json", "shrunk.json"):
        assert conformance.check(reference, reference, example, cases=failure.folder / name)["summary"][
            "pass"
        ]
        failure_of(kernel, reference, example, cases=failure.folder / name)
    shutil.rmtree(failure.folder)


def test_a_workspace_of_integers_does_not_fix_the_sizes():
    example = (randn(64), torch.zeros(5, dtype=torch.int32))
    failure = hunted(lambda x, locks: x[:128].sum(), lambda x, locks: x.sum(), example)
    assert "x.shape[0] = 129" in str(failure)


def with_a_workspace(most):
    def kernel(x, partial):
        sums = [part.sum() for part in x[:most].split(16)]
        partial[: len(sums)] = torch.stack(sums)
        return partial[: len(sums)].sum()

    return kernel, lambda x, partial: x.sum(), (randn(48), torch.zeros(3))


def test_a_workspace_grows_with_the_sizes():
    options = {"overwrites": "partial", "backward": False}
    assert "x.shape[0] 1 to 4,097" in domain_of(*with_a_workspace(None), **options)
    assert "brought on by x.shape[0] = 129" in str(hunted(*with_a_workspace(128), **options))


def test_a_setting_that_is_a_size_or_a_float_that_only_the_kernel_reads_stays_and_is_told():
    def kernel(x, n, factor):
        return x.reshape(-1, n).mean(1) * factor

    domain = domain_of(kernel, lambda x, n, factor: x.sum(1) / n * 2, (randn(3, 8), 8, 2.0), axes={})
    assert "not tried: other values of n and factor" in domain


def test_a_view_passes_where_the_reference_gives_one_too():
    def flattened(x):
        return x.t().reshape(-1)

    assert "transposed" in domain_of(flattened, flattened, randn(3, 4))


def test_a_case_that_the_reference_takes_and_that_cannot_be_traced_is_not_dropped():
    def reference(x):
        return x * 2 + (torch.rand(()) if len(x) == 17 else 0)

    with pytest.raises(conformance.CheckError, match=r"x.shape0_17: .*cannot be checked.*pass axes="):
        conformance.check(doubled, reference, randn(4))


def test_an_argument_that_bounds_the_lengths_follows_them():
    reference, example = lambda x, offsets, longest: segment_sums(x, offsets, None), (randn(8), OFFSETS, 5)
    assert re.match(r"x.shape\[0\] 3 to 4,097", domain_of(segment_sums, reference, example, backward=False))


@pytest.mark.parametrize("change", HIDDEN)
def test_a_failure_names_its_change_and_the_argument_that_declares_it(change):
    failure = hunted(*HIDDEN[change], backward=False)
    assert f"brought on by {change}" in str(failure).splitlines()[1]
    conformance.check(*HIDDEN[change], backward=False, **way_out(failure))


@pytest.mark.parametrize("change", list(HIDDEN)[1:])
def test_the_mended_kernel_passes_the_shrunk_case_and_the_faulty_one_does_not(change):
    kernel, reference, example = HIDDEN[change]
    failure = hunted(kernel, reference, example, shrink=True, backward=False)
    case = re.search(r"cases=\['(.*)'\]", str(failure))[1]
    assert conformance.check(reference, reference, example, cases=case)["summary"]["pass"] == 1
    failure_of(kernel, reference, example, cases=case)
    shutil.rmtree(failure.folder)


def test_a_shrunk_case_keeps_a_tie_that_the_reference_would_broadcast():
    example = (randn(1, 16), randn(1, 16))
    failure = hunted(lambda q, v: q * v + (q.shape[1] > 4), torch.mul, example, shrink=True)
    assert re.search(r"smallest example: \w+ = float32\[1, 5\].*; \w+ = float32\[1, 5\]", str(failure))
    shutil.rmtree(failure.folder)


def refusing(how):
    def kernel(x):
        if x.shape[1] % 8 or not x.is_contiguous():
            how(x)
        return x * 2

    return kernel


@pytest.mark.parametrize(
    "how", [lambda x: torch._check(False), lambda x: {}[x.shape]], ids=["check", "lookup"]
)
def test_a_loud_refusal_states_the_domain(how):
    assert domain_of(refusing(how), doubled, randn(4, 16), backward=False) == (
        "x.shape[0] 1 to 2,049; x.shape[1] 8 to 4,104, a multiple of 8 (others refused); "
        "dense and offset (others refused); not tried: past 2^31"
    )


def test_a_wrapper_that_breaks_has_not_refused():
    assert "ZeroDivisionError" in str(hunted(refusing(lambda x: 1 // 0), doubled, randn(4, 16)))


def test_axes_that_the_kernel_wants_equal_vary_together():
    def square(a, b):
        assert len(a) == len(b)
        return (a[:, None] * b) * (len(a) < 100)

    assert "a.shape[0] = 128" in str(hunted(square, lambda a, b: a.outer(b), (randn(8), randn(8))))


class Norm(torch.nn.Module):
    def __init__(self, uses_weight=True):
        super().__init__()
        self.weight, self.uses_weight = torch.nn.Parameter(torch.ones(8, device=DEVICE)), uses_weight

    def forward(self, x):
        return x * self.weight if self.uses_weight else x.clone()


def test_a_modules_parameters_take_other_values_and_keep_their_own():
    reference = Norm()
    failure = hunted(Norm(uses_weight=False), reference, randn(2, 8))
    assert way_out(failure) == {"keep": ["weight"]}
    assert "and weight; gradients of weight and x" in domain_of(Norm(), reference, randn(2, 8), axes={})
    assert reference.weight.eq(1).all() and reference.weight.grad is None


def test_a_parameter_that_the_kernel_has_copied_is_not_changed():
    reference = Norm()
    packed = reference.weight.detach().clone()
    assert "other values of the parameters that the kernel holds in another form" in domain_of(
        lambda x: x * packed, reference, randn(2, 8), axes={}
    )


@triton.jit
def total_kernel(x, total, n, BLOCK: tl.constexpr, WRONG_AT: tl.constexpr):
    tl.static_assert(BLOCK < 512)
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = place < (n // BLOCK * BLOCK if BLOCK == WRONG_AT else n)
    tl.atomic_add(total, tl.sum(tl.load(x + place, inside, 0)))


def tuned_total(wrong_at=0, **options):
    configs = [triton.Config({"BLOCK": size}) for size in (512, 32, 64, 128)]
    tuned = triton.autotune(configs, key=["n"], **options)(total_kernel)

    def kernel(x):
        total = x.new_zeros(())
        tuned[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](
            x.contiguous(), total, len(x), WRONG_AT=wrong_at
        )
        return total

    return kernel, lambda x: x.sum(dtype=torch.int32), torch.arange(128, dtype=torch.int32)


def test_every_configuration_is_run_also_at_a_ragged_size():
    failure = hunted(*tuned_total(64, reset_to_zero=["total"]))
    assert "configuration 3, and x.shape[0] = 131" in str(failure) and "total_kernel with BLOCK: 64" in str(
        failure
    )
    assert "3 of 4 configurations" in domain_of(*tuned_total(reset_to_zero=["total"]))


def test_a_pruned_configuration_is_not_run():
    pruning = {"early_config_prune": lambda configs, *_, **__: [configs[1], configs[3]]}
    kernel = tuned_total(64, reset_to_zero=["total"], prune_configs_by=pruning)
    assert "2 of 2 configurations" in domain_of(*kernel)


def test_a_configuration_that_only_other_sizes_get_is_run():
    def by_size(configs, arguments, **_):
        return configs[1:3] if arguments["n"] > 1000 else configs[1::2]

    failure = hunted(
        *tuned_total(64, reset_to_zero=["total"], prune_configs_by={"early_config_prune": by_size})
    )
    assert "configuration 2, and x.shape[0] = 4,097" in str(failure)


def test_the_launches_of_tuning_itself_are_run():
    assert "the repeated launches of autotuning" in str(hunted(*tuned_total()))


@triton.jit
def rows_kernel(x, y, stride, n, OFFSETS: tl.constexpr):
    row, columns = tl.program_id(0).to(OFFSETS), tl.arange(0, 64)
    tl.store(y + row * n + columns, 2 * tl.load(x + row * stride + columns, columns < n), columns < n)


def by_rows(offsets):
    def kernel(x):
        assert x.shape[1] <= 64 and x.stride(1) == 1
        y = x.new_empty(x.shape)
        rows_kernel[(len(x),)](x, y, x.stride(0), x.shape[1], offsets)
        return y

    return kernel, doubled, randn(4, 64).bfloat16()


@pytest.mark.parametrize(("offsets", "bits"), [(tl.int32, 31), (tl.uint32, 32)], ids=str)
def test_huge_finds_an_offset_that_wraps(offsets, bits):
    assert f"brought on by x past 2^{bits} elements" in str(hunted(*by_rows(offsets), huge=True))


@triton.jit
def strided_kernel(x, y, n, BLOCK: tl.constexpr, OFFSETS: tl.constexpr):
    for block in range(tl.program_id(0).to(tl.int64), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        place = block.to(OFFSETS) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + place, 2 * tl.load(x + place, place < n), place < n)


def flat(most_blocks, *offsets):
    tuned = triton.autotune([triton.Config({"OFFSETS": own}) for own in offsets], key=[])(strided_kernel)

    def kernel(x):
        y = torch.empty_like(x)
        tuned[(min(triton.cdiv(len(x), 256), most_blocks),)](x, y, len(x), BLOCK=256)
        return y

    return kernel, doubled, randn(512).bfloat16()


def test_huge_takes_every_configuration():
    assert "past 2^32" in str(hunted(*flat(2**30, tl.int64, tl.int32), huge=True, strides=False))


def test_blocks_that_loop_over_a_huge_tensor_are_not_taken_for_wrong():
    domain = domain_of(*flat(65535, tl.int64), huge=True, strides=False)
    assert ("past 2^31 by" in domain.partition("not tried")[0]) == HAS_GPU


def test_a_pass_says_how_far_huge_has_got():
    assert "past 2^31 by x.shape[0] and x.stride(0); past 2^32 by x.shape[0]" in domain_of(
        *by_rows(tl.int64), huge=True
    )
    domain = domain_of(torch.sum, torch.sum, randn(8), huge=True, backward=False)
    assert domain.endswith("not tried: past 2^31 (no axis has rows that can be judged alone)")


def test_the_map_of_a_large_output_shows_all_that_is_wrong():
    def kernel(x):
        y = x.tanh()
        y[:, -512:] *= 1.1
        return y

    report = failure_of(kernel, torch.tanh, randn(2048, 4096)).report
    drawn = next(own for own in report["cases"][0]["checks"] if own["status"] == "fail")["errors"]["map"]
    is_wrong = torch.tensor(drawn["counts"]).view(drawn["rows"], drawn["columns"]) > 0
    assert is_wrong[:, -8:].all() and not is_wrong[:, :-8].any()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"ranges": {"x": (1, 0)}}, "the least and the most"),
        ({"ranges": {"y": (0, 1)}}, "ranges names 'y'"),
        ({"ranges": {"x": (0, 1)}}, "the example's is outside that"),
    ],
)
def test_a_bad_range_is_told(options, words):
    with pytest.raises(conformance.CheckError, match=words):
        conformance.check(doubled, doubled, torch.tensor([0.5, 2]), **options)
