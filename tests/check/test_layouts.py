"""A kernel gets its tensors as they lay in the example: strided, offset, expanded and overlapping."""

import random
import shutil

import pytest
import torch
from conformance.cases.layouts import Layouts
from conformance.worker.kernel import overlap

from support.checks import cause_of, check_as_given, doubled, failure_of, times

LAYOUTS = {
    "transposed": lambda: torch.randn(9, 6).t(),
    "expanded": lambda: torch.randn(6, 1).expand(6, 9),
    "columns": lambda: torch.randn(6, 16)[:, 4:13],
    "windows": lambda: torch.randn(40).unfold(0, 9, 4),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_kernel_that_takes_its_input_for_dense_fails(layout):
    x = LAYOUTS[layout]()
    assert cause_of(times, doubled, x) in ("values", "guard_pages")
    check_as_given(lambda x: times(x.contiguous()), doubled, x, axes={"x": ("rows", None)})


def test_strides_offset_and_neighbours_are_the_examples(either_way):
    whole = torch.randn(5, 12)

    def looks_around(x):
        if (x.stride(), x.storage_offset()) != ((12, 1), 27):
            raise RuntimeError(f"{x.stride()} from {x.storage_offset()}")
        return x * 2 + (x.as_strided((), (), 0) - whole[0, 0])

    report = failure_of(looks_around, doubled, whole[2:, 3:7], keep="x").report
    assert [(case["id"], case["status"]) for case in report["cases"][:2]] == [
        ("kernel/example", "pass"),
        ("kernel/other_neighbours", "fail"),
    ]


def test_a_strided_example_keeps_its_padding_at_every_size():
    def needs_its_layout(x):
        if x.stride(0) != 1 or x.stride(1) != len(x) + 3:
            raise RuntimeError(f"strides of {x.stride()}")
        return x * 2

    x = torch.randn(5, 9)[:, :6].t()
    check_as_given(needs_its_layout, doubled, x, axes={"x": ("rows", None)})
    assert cause_of(lambda x: x.mul_(2).clone(), doubled, x) == "inputs_unchanged"


def test_a_slice_of_something_large_costs_only_its_surroundings():
    layouts = Layouts({"x": torch.zeros(1 << 24)[1 << 23 :][3:100]})
    assert layouts.laid_out(layouts.example, has_own_neighbours=True)["x.storage"].nbytes < 4 << 20
    assert layouts.views["x"].offset % 64 == 3


def test_overlapping_inputs_see_each_others_updates(either_way):
    def at_once(head, tail):
        head.copy_(head + tail)

    def in_halves(head, tail):
        head[4:] += tail[4:].clone()
        head[:4] += tail[:4].clone()

    line = torch.randn(10)
    check_as_given(at_once, at_once, (line[:8], line[2:]))
    assert cause_of(in_halves, at_once, (line[:8], line[2:])) == "values"
    check_as_given(in_halves, at_once, (line[:8].clone(), line[2:].clone()))


def test_one_object_given_twice_is_one_object():
    x = torch.randn(3, 4)
    assert cause_of(lambda q, k: q * q + 1 if q is k else q * k, lambda q, k: q * k, (x, x)) == "values"


def test_an_update_of_one_packed_tensor_must_spare_the_next():
    def rotate(q, k):
        q.neg_()

    def too_wide(q, k):
        q.as_strided((len(q), 5), q.stride()).neg_()

    packed = torch.randn(3, 12)
    example, axes = (packed[:, :4], packed[:, 4:8]), {"q": ("rows", None), "k": ("rows", None)}
    check_as_given(rotate, rotate, example, axes=axes)
    assert cause_of(too_wide, rotate, example) == "values"
    assert cause_of(too_wide, rotate, (packed[:, :4], torch.randn(3, 4))) == "inputs_unchanged"


def test_gradients_are_taken_through_the_layout():
    x = torch.randn(6, 8)[1:, ::2]
    check_as_given(lambda x: x.sin(), lambda x: x.sin(), x, backward=True)


def random_view(dice, storage):
    shape = [dice.randint(1, 4) for _ in range(dice.randint(0, 3))]
    return storage.as_strided(shape, [dice.choice([0, 1, 2, 5, 12]) for _ in shape], dice.randint(0, 20))


@pytest.mark.parametrize("seed", range(100))
def test_any_views_of_a_storage_are_made_again_as_they_were(seed):
    dice, storage = random.Random(seed), torch.randn(200)
    given = {name: random_view(dice, storage) for name in "abc"}
    layouts = Layouts(given)
    made = layouts.arranged(layouts.example, {})
    for name, tensor in given.items():
        assert made[name].equal(tensor)
        assert (made[name].stride(), made[name].storage_offset()) == (
            tensor.stride(),
            tensor.storage_offset(),
        )
        for other in given:
            positions = [
                set(torch.arange(200).as_strided(t.shape, t.stride(), t.storage_offset()).flatten().tolist())
                for t in (tensor, given[other])
            ]
            assert overlap(made[name], made[other]) == bool(positions[0] & positions[1])


@pytest.mark.parametrize("seed", range(100))
def test_tensors_that_were_apart_keep_their_own_values_at_other_sizes(seed):
    dice = random.Random(seed)
    whole = torch.randn(4, 4, 4).permute(dice.sample(range(3), 3))
    given = dict(zip("ab", whole.split(2, dice.randrange(3)), strict=True))
    shape = [dice.choice([size, dice.randint(1, 9)]) for size in given["a"].shape]
    tensors = {name: torch.randn(shape) for name in given}
    made = Layouts(given).arranged(tensors, {})
    assert all(made[name].equal(tensor) for name, tensor in tensors.items())


def twice(x):
    return x, x


def with_second_from_first(a, b, shift):
    return a, torch.cat([a[:, shift:], b[:, b.shape[1] - shift :]], 1)


# Each with the inputs that a kernel sees which takes the repeats for granted.
REPEATING = {
    "rows": (
        lambda size: (torch.randn(1, size).expand(64, size), torch.randn(64, size)),
        lambda a, b: (a[:1].expand(a.shape), b),
    ),
    "columns": (
        lambda size: (torch.randn(64, 1).expand(64, size), torch.randn(64, size)),
        lambda a, b: (a[:, :1].expand(a.shape), b),
    ),
    "windows": (
        lambda size: (torch.randn(64, size), torch.randn(63 * 4 + size).unfold(0, size, 4)),
        lambda a, b: (a, torch.cat([b[:1], with_second_from_first(b[:-1], b[1:], 4)[1]])),
    ),
    "same": (lambda size: twice(torch.randn(64, size)), lambda a, b: (a, a)),
    "shifted": (
        lambda size: torch.randn(64, size + 6).unfold(1, size, 6).unbind(1),
        lambda a, b: with_second_from_first(a, b, 6),
    ),
}


@pytest.mark.parametrize("size", [8, 1024])
@pytest.mark.parametrize("example", REPEATING)
def test_what_repeats_in_the_example_does_not_in_its_other_layouts(example, size):
    def reference(a, b):
        return a.cos() * 2 + b.sin()

    make, takes_for_granted = REPEATING[example]
    given, options = make(size), {"backend": "cpu", "strides": True, "axes": None}
    check_as_given(reference, reference, given, backward=None, **options)

    def wrong(a, b):
        return reference(*takes_for_granted(a, b))

    assert torch.equal(wrong(*given), reference(*given))
    failure = failure_of(wrong, reference, given, backend="cpu", strides=True)
    assert "with values of its own" in str(failure)


def test_expanded_indices_get_values_of_their_own():
    example = torch.randn(50, 4), torch.arange(9).expand(3, 9)
    options = {"backend": "cpu", "strides": True}
    check_as_given(lambda x, i: x[i.contiguous()], lambda x, i: x[i], example, **options)
    failure_of(lambda x, i: x[i[0]].repeat(len(i), 1, 1), lambda x, i: x[i], example, **options)


def test_a_stored_case_keeps_its_inputs_apart():
    def reference(a, b):
        return a - b / 2

    def wrong(a, b):
        return a - a / 2

    example = twice(torch.randn(6, 8))
    folder = failure_of(wrong, reference, example, shrink=True, backend="cpu", strides=True).folder
    for name in ("cases.json", "shrunk.json"):
        assert cause_of(wrong, reference, example, cases=folder / name, backend="cpu") == "values"
        check_as_given(reference, reference, example, cases=folder / name, backend="cpu")
    shutil.rmtree(folder)
