"""What check infers from a reference alone: which sizes vary together, and what its integers mean."""

import inspect
import itertools
import random

import conformance
import pytest
import torch
from conformance.cases.drawing import floats_like, generator_for
from conformance.cases.plan import Plan
from conformance.cases.recipe import PASSED
from conformance.check.options import Options
from conformance.check.subject import Subject
from torch import randn, tensor
from torch.nn import functional as f


def subject_of(reference, example, **options):
    defaults = {name: own.default for name, own in inspect.signature(conformance.check).parameters.items()}
    return Subject(reference, reference, example, Options.of(defaults | {"backend": "cpu"} | options))


def recipes_of(subject):
    plan = Plan(subject.survey, subject.scope_of("kernel", "cpu"), lambda _: PASSED)
    return list(itertools.chain.from_iterable(plan.rounds()))


def by_steps(x, gate):
    state = 0
    for t in range(len(x)):
        state = state * gate[t] + x[t]
    return state


def by_segments(x, offsets, weights):
    ends = offsets.tolist()
    return torch.cat([x[a:b] * own for a, b, own in zip(ends, ends[1:], weights, strict=False)])


def paged(cache, table, lengths):
    return torch.stack(
        [cache[own].flatten(0, 1)[:n].sum(0) for own, n in zip(table, lengths.tolist(), strict=True)]
    )


def into_slots(cache, new, slots):
    cache[slots // cache.shape[1], slots % cache.shape[1]] = new


WEIGHT = randn(8, 8)
# Each axis as the dimensions that it ties.
TIES = {
    "a square product": (lambda a, b: a @ b, (randn(8, 8), randn(8, 8)), "a0, a1 b0, b1"),
    "a batch of one": (lambda x, s: x * s[:, None], (randn(1, 9), randn(1)), "x0 s0, x1"),
    "a broadcast one": (lambda x, w: x * w, (randn(2, 9), randn(1, 9)), "x0, x1 w1"),
    "a held weight": (lambda x: x @ WEIGHT, (randn(8, 8),), "x0"),
    "a ratio": (lambda x, s: x * s.repeat_interleave(32, 1), (randn(2, 64), randn(2, 2)), "x0 s0, x1 s1"),
    "one group": (lambda x, s: x * s.repeat_interleave(32), (randn(32), randn(1)), "x0 s0"),
    "a gather": (lambda x, i: x.gather(1, i), (randn(4, 9), tensor([[1]] * 4)), "x0 i0, x1, i1"),
    "self-attention": (
        f.scaled_dot_product_attention,
        {n: randn(2, 8, 8) for n in ("query", "key", "value")},
        "query0 key0 value0, query1 key1 value1, query2 key2 value2",
    ),
    "a loop": (by_steps, (randn(5, 3), randn(5, 3)), "x0 gate0, x1 gate1"),
    "a size as an argument": (lambda x, n: x * 2, (randn(3, 16), 16), "x0"),
    "a buffer": (lambda x, scratch: x * 2, (randn(3, 16), randn(3)), "x0 scratch0, x1"),
    "segments": (by_segments, (randn(9, 4), tensor([0, 2, 9]), randn(2)), "x0, x1, offsets0 weights0"),
    "a buffer that PyTorch would resize": (
        lambda a, b, out: torch.mm(a, b, out=out),
        (randn(2, 3), randn(3, 5), randn(2, 5)),
        "a0 out0, a1 b0, b1 out1",
    ),
    "a number that is used": (lambda x, k: x.topk(k).values, (randn(8, 64), 8), "x0, x1"),
    "a scale that is not": (lambda x, scale: x * x.shape[1] ** -0.5, (randn(3, 16), 0.25), "x0"),
    "as many groups as batches": (
        lambda q, k: q * k.repeat_interleave(q.shape[1] // k.shape[1], 1),
        (randn(2, 4), randn(2, 2)),
        "q0 k0, q1, k1",
    ),
    "an operator that checks no shapes": (
        lambda x, w: torch.native_batch_norm(x, w, None, None, None, True, 0, 0)[0],
        (randn(3, 40), randn(40)),
        "x0, x1 w0",
    ),
    "a full table of positions": (lambda x: x + WEIGHT[: len(x), :1], (randn(8, 3),), "x0, x1"),
    "a large one": (lambda a, b: a @ b.T, (randn(2048, 1024), randn(2048, 1024)), "a0, a1 b1, b0"),
}


@pytest.mark.parametrize("name", TIES)
def test_ties_are_inferred(name):
    reference, example, wanted = TIES[name]
    axes = subject_of(reference, example).survey.variations.axes
    assert ", ".join(" ".join(f"{a}{b}" for a, b in own) for own in axes.dimensions.values()) == wanted


def test_random_products_have_the_ties_of_their_formula():
    dice = random.Random(0)
    for _ in range(12):
        terms = ["".join(dice.sample("ijkl", dice.randint(1, 2))) for _ in range(2)]
        sizes = {letter: dice.choice([1, 4, 4, 6]) for letter in "ijkl"}
        formula = f"{terms[0]},{terms[1]}->{''.join(sorted(set(''.join(terms))))}"
        example = [randn([sizes[own] for own in term]) for term in terms]
        subject = subject_of(lambda a, b, formula=formula: torch.einsum(formula, a, b), example)
        found = {frozenset(own) for own in subject.survey.variations.axes.dimensions.values()}
        places = [
            ((name, i), letter)
            for name, term in zip("ab", terms, strict=True)
            for i, letter in enumerate(term)
        ]
        assert found == {
            frozenset(own for own, other in places if other == letter) for _, letter in places
        }, formula


def masked(x, n, compare=torch.lt):
    return x * compare(torch.arange(x.shape[1]), n[:, None])


# With the role of the last input, and what holds for its values in every case.
ROLES = {
    "indices": (
        lambda x, i: x[i],
        (randn(6, 6), torch.arange(6)),
        lambda x, i: 0 <= i.min() <= i.max() < len(x),
    ),
    "lengths": (
        masked,
        (randn(3, 20), tensor([5, 6, 9])),
        lambda x, n: 0 <= n.min() <= n.max() <= x.shape[1],
    ),
    "lengths, less one": (
        lambda x, n: masked(x, n, torch.le),
        (randn(3, 20), tensor([5, 6, 7])),
        lambda x, n: n.max() < x.shape[1],
    ),
    "lengths that Python reads": (
        paged,
        (randn(7, 4, 8), tensor([[0, 3], [5, 1]]), tensor([3, 5])),
        lambda cache, table, n: n.max() <= table.shape[1] * cache.shape[1],
    ),
    "indices that are written through": (
        into_slots,
        (randn(4, 4, 16), randn(5, 16), tensor([9, 0, 3, 4, 7])),
        lambda c, _, i: len(i.unique()) == len(i) and i.max() < len(c) * c.shape[1],
    ),
    "offsets": (
        lambda x, w, o: by_segments(x, o, w),
        (randn(9, 4), randn(2), tensor([0, 2, 9])),
        lambda x, w, o: o[0] == 0 and o[-1] == len(x) and o.diff().min() >= 0 and len(o) == len(w) + 1,
    ),
    "counts": (
        lambda x, n: torch.stack([own.sum(0) for own in x.split(n.tolist())]),
        (randn(9, 4), tensor([2, 7])),
        lambda x, n: n.sum() == len(x),
    ),
    "offsets in a padded buffer": (
        lambda x, w, o: by_segments(x, o, w),
        (randn(12, 4), randn(2), tensor([0, 2, 9])),
        lambda x, w, o: o[0] == 0 and o[-1] <= len(x) and o.diff().min() >= 0,
    ),
    "indices of a loop over experts": (
        lambda w, ids: sum(own * (ids == number) for number, own in enumerate(w)),
        (randn(5), tensor([0, 1, 1])),
        lambda w, ids: 0 <= ids.min() <= ids.max() < len(w),
    ),
    "indices that are a permutation": (
        lambda x, p: x[p.argsort()],
        (randn(5), tensor([2, 0, 1, 4, 3])),
        lambda x, p: p.sort().values.equal(torch.arange(len(p))),
    ),
    "labels of a mask": (
        lambda x, m: x * m,
        (randn(9), torch.ones(9).long()),
        lambda x, m: 0 <= m.min() <= m.max() <= 1,
    ),
    "labels": (
        lambda x, kind: x * (kind == 2),
        (randn(9), torch.arange(9) % 3),
        lambda x, kind: kind.max() <= 2,
    ),
}


@pytest.mark.parametrize("name", ROLES)
def test_integers_take_other_values_and_only_valid_ones(name):
    reference, example, is_valid = ROLES[name]
    subject = subject_of(reference, example)
    assert name.startswith(list(subject.survey.variations.roles.values())[-1].kind)
    cases = [list(own.values()) for own in map(subject.survey.variations.make, recipes_of(subject)) if own]
    assert all(is_valid(*own) for own in cases)
    assert sum(not own[-1].equal(example[-1]) and own[0].shape == example[0].shape for own in cases) >= 1
    assert name.startswith("labels") or max(own[-1].max() for own in cases) > 100


def test_ranges_hold_in_every_case():
    example = (torch.rand(40).bfloat16() / 2 + 0.25, torch.randint(-8, 8, [40], dtype=torch.int8), 0.5)
    ranges = {"x": (0.1, 0.9), "w": (-8, 7), "scale": (0.4, 0.6)}
    subject = subject_of(lambda x, w, scale: x * w * scale, example, ranges=ranges)
    for recipe in recipes_of(subject):
        values = subject.survey.variations.make(recipe) | {
            "scale": tensor(recipe.attributes.get("scale", 0.5))
        }
        assert all(
            least <= values[name].min().item() <= values[name].max().item() <= most
            for name, (least, most) in ranges.items()
        )


def test_cases_stay_small_beside_a_large_example():
    subject = subject_of(f.scaled_dot_product_attention, [randn(1, 4, 1024, 64)] * 3)
    shapes = [
        subject.survey.variations.axes.shapes_at(own.sizes) for own in recipes_of(subject) if not own.stress
    ]
    assert max(own["input0"][2] for own in shapes) == 1025
    assert sum(torch.Size(own["input0"]).numel() > 1 << 17 for own in shapes) <= 1


def test_beside_a_kept_table_of_unknown_use_sizes_only_shrink():
    subject = subject_of(lambda x, table: x * 2, (randn(64), randn(100)), keep="table")
    assert {size for own in recipes_of(subject) for size in own.sizes.values()} == {1, 3, 17, 37, 48, 63}


def test_a_float_that_sets_a_shape_keeps_its_value():
    subject = subject_of(
        lambda x, scale, n: f.interpolate(x, scale_factor=scale).diff(n), (randn(1, 2, 8), 2.0, 0)
    )
    assert subject.survey.scalars.others == {"scale": [], "n": [2, 1]}


def test_tensors_that_never_meet_differ_in_their_heads_but_not_in_their_batch():
    subject = subject_of(lambda q, k, cos: (q * cos, k * cos), (randn(2, 3, 8), randn(2, 3, 8), randn(8)))
    assert subject.survey.multiples == [(("q", 1),), (("k", 1),)]


def test_a_second_cache_does_not_get_pages_of_another_length():
    def write(keys, values, new, slots):
        for cache in (keys, values):
            cache[slots // keys.shape[1], slots % keys.shape[1]] = new

    subject = subject_of(write, (randn(4, 6, 3), randn(4, 6, 3), randn(2, 3), tensor([20, 7])))
    shapes = [
        (own["keys"].shape, own["values"].shape)
        for own in map(subject.survey.variations.make, recipes_of(subject))
        if own
    ]
    assert all(a == b for a, b in shapes) and len(set(shapes)) > 10


def test_integers_that_an_unknown_operator_may_trust_are_kept():
    factors, pivots = torch.linalg.lu_factor(randn(4, 4))
    survey = subject_of(
        lambda lu, p, b: torch.linalg.lu_solve(lu, p, b), (factors, pivots, randn(4, 2))
    ).survey
    assert survey.gaps == ["other values of p", "other sizes, unless axes names them"]


def test_new_elements_are_like_the_examples_and_no_copies():
    example = torch.rand(100) + 3
    drawn = floats_like(example, (1000,), generator_for(0, ""))
    assert example.min() <= drawn.min() and drawn.max() <= example.max()
    assert not torch.isin(drawn, example).any() and abs(drawn.mean() - example.mean()) < 0.05
